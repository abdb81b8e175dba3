import json
import logging
from urllib.parse import quote

import pytest

from bot.config.secrets import Masker, MaskingFormatter


@pytest.mark.parametrize("name", ["SLACK_BOT_TOKEN", "x_api_key", "PGPASSWORD", "DB_PASS", "AWS_SECRET_ACCESS_KEY"])
def test_a_secret_is_masked_in_each_spelling(name):
    secret = '/Ab3+x"y\\z/Qr9é'
    text = f"{secret} {json.dumps(secret)} {secret!r} {quote(secret, safe='')}"
    assert Masker({name: secret})(text) == "[secret] \"[secret]\" '[secret]' [secret]"


def test_ordinary_values_stay_readable():
    env = {"A_KEY": "true", "B_KEY": "/run/secrets/key", "C_TOKEN": "~/Keys/id.pem", "KEYBOARD": "us-international"}
    text = " ".join(env.values())
    assert Masker(env, extra=["", "1"])(text) == text


def test_passwords_and_tokens_in_urls_are_masked():
    token = "ghp_0123456789abcdefghij"
    masker = Masker(
        {"A": "pg://postgres:postgres@db/x", "B": "redis://:p%40ssw0rd!@db", "C": f"https://{token}@x.test"}
    )
    assert masker("pg://postgres:postgres@db/x") == "pg://postgres:[secret]@db/x"
    assert masker(f"p@ssw0rd! {token}") == "[secret] [secret]"


def test_a_secret_that_holds_another_is_masked_whole():
    assert Masker({"A_KEY": "abcdefgh"}, ["abcdefgh-and-more"])("abcdefgh-and-more") == "[secret]"


def test_each_line_of_a_long_key_is_masked():
    assert Masker({"SSH_KEY": f"BEGIN\n{'A' * 64}\nEND"})(f"2: {'A' * 64}") == "2: [secret]"


def test_logs_are_masked_down_to_their_tracebacks():
    error = ValueError("bad abcdefgh12")
    record = logging.LogRecord("x", logging.ERROR, "", 0, "key %s", ("abcdefgh12",), (ValueError, error, None))
    formatter = MaskingFormatter(Masker({"A_KEY": "abcdefgh12"}), logging.Formatter("%(name)s %(message)s"))
    assert formatter.format(record) == "x key [secret]\nValueError: bad [secret]"


def test_a_limit_on_tokens_is_no_secret():
    masker = Masker({"STEERBOT_MAX_DAILY_TOKENS": "30000000", "PIN_TOKEN": "12345678"})
    assert masker("30000000 12345678") == "30000000 [secret]"
