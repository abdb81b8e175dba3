"""Setting services up, checking them, and reading what they were sent."""

import pytest

from bot.app.configuration import Configuration
from bot.audit.lines import lines_of
from bot.audit.trail import Trail, requests_in
from bot.cli.service_checks import check_services
from bot.core.errors import SetupError
from tests.fakes.service import TOKEN
from tests.services.conftest import begin, listing, sh


def configured(folder, text, token=TOKEN):
    (folder / "steerbot.toml").write_text(text)
    env = {"STEERBOT_CONFIG": str(folder / "steerbot.toml"), "STEERBOT_DATA_DIR": str(folder)}
    return Configuration.load(env | {"OPS_TOKEN": token, "OPENAI_API_KEY": "the-bots-own-key"})


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('url = "ops.test"', "starts with http"),
        ('url = "https://me:pw@ops.test"', "no login"),
        ('url = "https://ops.test"\nreads = ["/query"]', "a method and a path"),
        ('url = "https://ops.test"\nforbids = ["DELETE *"]', "The nearest is forbid"),
        ('url = "https://ops.test"\nca_file = "absent.pem"', "not a file"),
        ('kind = "gitea"\ntoken = "${OPS_TOKEN}"', "expected url"),
        ('kind = "github"', "expected a token"),
        ('kind = "github"\ntoken = "${UNSET}"', "UNSET, which is not set"),
        ('kind = "github"\ntoken = "${OPENAI_API_KEY}"', "the bot's own"),
        ('url = "https://ops.test"\n[defaults]\nservices = "opps"', r"add a \[services.opps\]. The file has: ops"),
    ],
)
def test_a_mistake_in_a_service_is_named_with_its_remedy(tmp_path, table, words):
    with pytest.raises(SetupError, match=words):
        configured(tmp_path, f"[services.ops]\n{table}")


async def test_the_doctor_tries_each_service_with_its_credential(tmp_path, service):
    [good] = await check_services(configured(tmp_path, listing(service), f" {TOKEN}\n"))
    [expired] = await check_services(configured(tmp_path, listing(service), "an-old-token"))
    assert not good.fix and "answers 401" in expired.finding and expired.fix


async def test_the_audit_trail_has_each_write_whole_with_its_status_and_counts_the_reads(bot, model, service):
    thread, request = await begin(bot, service, 'allow = ["POST *"]')
    await sh(model, request, f"curl -s '{service.url}/[1-3]'; seq 5000 | curl -s --data-binary @- {service.url}/long")
    state, journal = await bot.state(thread), bot.host.journal
    trail = Trail.of(state.run.id, state.ref, await journal.records(state.ref.key))
    text = "\n".join(lines_of(trail, await requests_in(trail, journal)))
    assert all(f"  {number}\n" in text for number in range(1, 5001))
    assert "ok: HTTP 200" in text and "read ops 3 times" in text
