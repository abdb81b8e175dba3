"""What `steerbot doctor` asks Slack."""

from collections.abc import Mapping

from adapters.slack.api import Api, Identity
from adapters.slack.config import SlackConfig
from adapters.slack.manifest import ADD_SCOPES, AGENT_SCOPES, OPTIONAL_EVENTS, OPTIONAL_SCOPES, SCOPES, SHORTCUT
from bot.chat.adapter import RateLimited, Unreachable
from bot.chat.platform import Check
from bot.core.errors import SetupError

_BOT_TOKEN = "Slack bot token"
_APP_TOKEN = "Slack app token"


async def check(config: SlackConfig) -> list[Check]:
    api = Api(config)
    checks = []
    async with api.opened():
        for subject, probe in ((_BOT_TOKEN, _check_bot_token), (_APP_TOKEN, _check_app_token)):
            try:
                checks += await probe(api, config)
            except SetupError as error:
                checks.append(Check(subject, "Slack rejected it.", fix=str(error)))
            except (Unreachable, RateLimited) as error:
                checks.append(Check(subject, str(error), fix="Check the network and SLACK_API_URL, then try again."))
    return checks


async def _check_bot_token(api: Api, config: SlackConfig) -> list[Check]:
    me = await api.identify()
    signed_in = Check(_BOT_TOKEN, f"Signed in as {me.title}.")
    wanted = (SCOPES | AGENT_SCOPES) if config.agent_status else SCOPES
    checks = [signed_in, Check("Slack scopes", "Complete.")]
    if missing := _lacking(wanted, me):
        checks[-1] = Check("Slack scopes", f"Missing {missing}.", fix=ADD_SCOPES)
    if could_add := _lacking(OPTIONAL_SCOPES, me):
        finding = (
            f"The app works, and could add the scopes {could_add}; the events {', '.join(OPTIONAL_EVENTS)}; and the "
            f"message shortcut “{SHORTCUT['name']}”. To add them all, paste the manifest from manifests/ under App "
            "Manifest, then reinstall the app."
        )
        checks.append(Check("Slack extras", finding))
    return checks


def _lacking(scopes: Mapping[str, str], me: Identity) -> str:
    return ", ".join(f"{scope} (to {use})" for scope, use in scopes.items() if scope not in me.scopes)


async def _check_app_token(api: Api, config: SlackConfig) -> list[Check]:
    if not config.app_token:
        return [Check(_APP_TOKEN, "Not needed in HTTP mode. The signing secret is tested by Slack's first request.")]
    await api.socket_url()
    return [Check(_APP_TOKEN, "It can open a socket.")]
