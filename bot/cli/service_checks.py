"""What `steerbot doctor` finds out about services. It only reads."""

from bot.app.configuration import Configuration
from bot.chat.platform import Check
from bot.core.inputs import TERMINAL
from bot.services.channels import services_of
from bot.services.forges import Repository
from bot.services.messages import Request
from bot.services.service import Service

_MOST_REPOSITORIES = 10


async def check_services(configuration: Configuration) -> list[Check]:
    wanted: dict[tuple[str, str], Service] = {}
    for id in (*configuration.chat_channels(), TERMINAL):
        for service in services_of(configuration.channel(id), configuration.file, configuration.env):
            wanted |= {(service.name, url): service for url in _urls_to_try(service)}
    return [await _check(service, url) for (_, url), service in wanted.items()]


def _urls_to_try(service: Service) -> list[str]:
    names = [name for name in service.repositories if "*" not in name][:_MOST_REPOSITORIES]
    return [Repository(service, name).api for name in names] or [f"{service.addresses[0].url}/"]


async def _check(service: Service, url: str) -> Check:
    from bot.services.upstream import NoReply, NotSent, Upstream  # few set-ups need its libraries

    subject = f"Service {service.name}"
    upstream = Upstream()
    try:
        async with upstream.send(Request.to("GET", url), service, has_credential=True) as reply:
            finding = f"{url} answers {reply.status}"
    except (NotSent, NoReply) as error:
        return Check(subject, str(error), "Check its url, and any HTTPS_PROXY.")
    finally:
        await upstream.close()
    is_repository = bool(service.kind) and not url.endswith("/")
    if reply.status == 401 or (is_repository and reply.status in (403, 404)):
        return Check(subject, finding, "Give it a credential that is current and may reach this.")
    return Check(subject, finding)
