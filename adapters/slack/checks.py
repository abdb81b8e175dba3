"""What `steerbot doctor` asks Slack."""

from adapters.slack.api import Api
from adapters.slack.config import Config
from adapters.slack.manifest import AGENT_SCOPES, SCOPES
from bot.chat.adapter import RateLimited, Unreachable
from bot.chat.platform import Check
from bot.core.errors import SetupError

ADD_SCOPES = "Add them under OAuth & Permissions > Bot Token Scopes, then reinstall the app."


async def check(config: Config) -> list[Check]:
    api = Api(config)
    checks = []
    async with api.opened():
        for subject, probe in (("Slack bot token", _bot), ("Slack app token", _socket)):
            try:
                checks += await probe(api, subject)
            except SetupError as error:
                checks.append(Check(subject, "Slack rejected it.", str(error)))
            except (Unreachable, RateLimited) as error:
                checks.append(Check(subject, str(error), "Check the network and SLACK_API_URL, then try again."))
    return checks


async def _bot(api: Api, subject: str) -> list[Check]:
    me = await api.identify()
    wanted = SCOPES | AGENT_SCOPES if api.config.agent_status else SCOPES
    missing = ", ".join(f"{scope} (to {use})" for scope, use in wanted.items() if scope not in me.scopes)
    scopes = Check("Slack scopes", f"Missing {missing}.", ADD_SCOPES) if missing else Check("Slack scopes", "Complete.")
    return [Check(subject, f"Signed in as {me.title}."), scopes]


async def _socket(api: Api, subject: str) -> list[Check]:
    if not api.config.app_token:
        return [Check(subject, "Not needed in HTTP mode. The signing secret is tested by Slack's first request.")]
    await api.socket_url()
    return [Check(subject, "It can open a socket.")]
