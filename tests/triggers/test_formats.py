"""Times, signatures, payloads and the file's tables, as people and senders write them."""

import hashlib
import hmac
from datetime import datetime
from itertools import islice

import pytest

from bot.app.configuration import Configuration
from bot.core.errors import SetupError
from bot.core.times import Timing
from bot.triggers.payloads import event_in
from bot.triggers.signatures import is_authentic

WHOLE = {"channel": '"slack:C0123"', "owner": '"U0123"', "task": '"Look."', "cron": '"0 9 * * *"'}


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("0 9 * * *", "03-27T07:00+00", ["03-27 09:00 CET", "03-28 09:00 CEST"]),
        ("30 2 * * *", "03-27T12:00+00", ["03-28 03:00 CEST", "03-29 02:30 CEST"]),
        ("30 2 * * *", "10-30T12:00+00", ["10-31 02:30 CEST", "11-01 02:30 CET"]),
        ("30 2 * * *", "10-31T01:10+00", ["11-01 02:30 CET", "11-02 02:30 CET"]),
        ("0 * * * *", "10-30T23:30+00", ["10-31 02:00 CEST", "10-31 02:00 CET"]),
        ("0 9 * * MON-FRI", "01-08T08:00+00", ["01-11 09:00 CET", "01-12 09:00 CET"]),
    ],
)
def test_a_time_of_day_fires_once_a_day_when_the_clocks_change(cron, after, expected):
    timing = Timing(cron, timezone="Europe/Berlin")
    times = islice(timing.after(datetime.fromisoformat(f"2027-{after}").timestamp()), 2)
    assert [timing.show(time)[9:] for time in times] == expected


def load(tmp_path, **keys):
    lines = [f"{key} = {value}" for key, value in (WHOLE | keys).items() if value]
    (tmp_path / "steerbot.toml").write_text("\n".join(["[triggers.t]", *lines]))
    return Configuration.load({"STEERBOT_CONFIG": str(tmp_path / "steerbot.toml")}).file.triggers["t"]


@pytest.mark.parametrize(
    ("keys", "field", "value"),
    [
        ({"channel": '" Slack: c0123 "'}, "channel", "slack:C0123"),
        ({"channel": "123456789012345678"}, "channel", "discord:123456789012345678"),
        ({"owner": "123456789012345678"}, "owner", ("123456789012345678",)),
        ({"owner": '"<@U0123>"'}, "owner", ("U0123",)),
        ({"cron": '"@Daily"'}, "cron", "0 0 * * *"),
        ({"cron": '" 0  9 ? * mon-fri"'}, "cron", "0 9 * * mon-fri"),
        ({"cron": "", "at": "2030-01-31T09:00:00"}, "at", "2030-01-31T09:00:00"),
        ({"timezone": '"america/new york"'}, "timezone", "America/New_York"),
    ],
)
def test_a_table_is_read_as_it_was_meant(tmp_path, keys, field, value):
    assert getattr(load(tmp_path, **keys), field) == value


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"channel": '"#ops"'}, "channel: expected a channel's id"),
        ({"owner": '"dana"'}, "owner: expected an id"),
        ({"owner": ""}, "triggers.t.owner"),
        ({"cron": '"every day"'}, "cron: expected five fields"),
        ({"cron": '"0 25 * * *"'}, "bad hour"),
        ({"cron": '"0 0 30 2 *"'}, "bad day-of-month"),
        ({"cron": "", "at": "2030-01-31"}, "expected a date and a time"),
        ({"timezone": '"../../etc/passwd"'}, "expected a time zone"),
        ({"from_bot": '"B01"'}, "exactly one of"),
        ({"cron": "", "from_bot": '"B01"', "match": '"("'}, "regular expression"),
        ({"cron": "", "from_bot": '"B01"', "task": "", "loop": "3"}, "may start a loop"),
        ({"cron": "", "secret": '"short"'}, "at least 16 characters"),
        ({"cron": "", "secret": '"${UNSET}"'}, "UNSET, which is not set"),
        ({"crn": '"x"'}, "The nearest is cron"),
    ],
)
def test_a_mistake_in_a_table_is_named(tmp_path, keys, words):
    with pytest.raises(SetupError, match=words):
        load(tmp_path, **keys)


# The examples in GitHub's and Standard Webhooks' own documents.
GITHUB = "It's a Secret to Everybody", b"Hello, World!"
GITHUB_DIGEST = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
STANDARD = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", b'{"test": 2432232314}'
SENT_AT = 1614265330
STANDARD_HEADERS = {
    "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
    "webhook-timestamp": str(SENT_AT),
    "webhook-signature": "v1,b2xk v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
}


@pytest.mark.parametrize(
    ("secret", "body", "headers"),
    [
        (*GITHUB, {"x-hub-signature-256": f"sha256={GITHUB_DIGEST}"}),
        (*GITHUB, {"x-gitea-signature": GITHUB_DIGEST}),
        (*STANDARD, STANDARD_HEADERS),
    ],
)
def test_a_signature_holds_only_for_its_secret_and_its_body(secret, body, headers):
    assert is_authentic(secret, headers, body, SENT_AT)
    assert not is_authentic(secret, headers, body + b" ", SENT_AT)
    assert not is_authentic(secret[:-4] + "AAAA", headers, body, SENT_AT)


def test_a_token_must_be_the_secret_and_a_timestamp_must_be_recent():
    secret, body = STANDARD
    assert is_authentic(secret, {"x-gitlab-token": secret}, body, 0)
    assert is_authentic(secret, {"authorization": f"bearer  {secret}"}, body, 0)
    assert not is_authentic(secret, {"authorization": "Bearer é\udcff", "x-gitlab-token": ""}, body, 0)
    assert not is_authentic(secret, STANDARD_HEADERS, body, SENT_AT + 301)
    assert not is_authentic(secret, {"x-gitea-signature": hmac.new(b"", body, hashlib.sha256).hexdigest()}, body, 0)


@pytest.mark.parametrize(
    ("key", "body", "subject"),
    [
        ("groupKey", b'{"groupKey": "a"}', "a"),
        ("$.alerts.0.id", b'{"alerts": [{"id": 0}]}', "0"),
        ("a.b", b'{"a.b": "dotted"}', "dotted"),
        ("number", b"payload=%7B%22number%22%3A+5%7D", "5"),
        ("key", rb'{"key": "half an emoji \ud83d"}', "half an emoji ?"),
        ("missing.field", b"[1]", ""),
        ("key", b"[" * 100_000, ""),
    ],
)
def test_a_key_is_found_wherever_it_lies(key, body, subject):
    assert event_in("hook", key, {}, body, str).subject == subject
