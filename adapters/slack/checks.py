"""What `steerbot doctor` asks Slack."""

from adapters.slack.api import Api
from adapters.slack.config import SlackConfig
from adapters.slack.manifest import ADD_SCOPES, AGENT_SCOPES, SCOPES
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
    missing = [f"{scope} (to {use})" for scope, use in wanted.items() if scope not in me.scopes]
    if missing:
        return [signed_in, Check("Slack scopes", f"Missing {', '.join(missing)}.", fix=ADD_SCOPES)]
    return [signed_in, Check("Slack scopes", "Complete.")]


async def _check_app_token(api: Api, config: SlackConfig) -> list[Check]:
    if not config.app_token:
        return [Check(_APP_TOKEN, "Not needed in HTTP mode. The signing secret is tested by Slack's first request.")]
    await api.socket_url()
    return [Check(_APP_TOKEN, "It can open a socket.")]
