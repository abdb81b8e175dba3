"""Gives the triggers a channel's forge, and a way to read it with the credential."""

import asyncio
import json
from functools import partial
from typing import Any

from bot.app.configuration import Configuration
from bot.app.services import ServiceHub
from bot.config.services import POLL_SECONDS
from bot.core.errors import SteerbotError
from bot.services.channels import services_of
from bot.services.messages import Request
from bot.services.service import Service
from bot.triggers.pulls import Forge

_MOST_REPLY_BYTES = 16 * 2**20
_REPLY_SECONDS = 60


def forge_of(configuration: Configuration, hub: ServiceHub, channel_id: str, name: str) -> Forge | None:
    services = services_of(configuration.channel(channel_id), configuration.file, configuration.env)
    service = next((each for each in services if each.name == name and each.kind), None)
    entry = configuration.file.services.get(name)  # one that a token stands for has none
    if service is None or (entry and not entry.poll_seconds and not entry.webhook_secret):
        return None
    reviewers = {login.lower().removeprefix("@") for login in entry.reviewers} if entry else set()
    return Forge(service, reviewers, entry.poll_seconds if entry else POLL_SECONDS, partial(_get, hub, service))


async def _get(hub: ServiceHub, service: Service, url: str) -> Any:
    request = Request.to("GET", url, (("accept", "application/json"),))
    try:
        async with (
            asyncio.timeout(_REPLY_SECONDS),
            hub.wire().upstream.send(request, service, has_credential=True) as streamed,
        ):
            reply = await streamed.whole(_MOST_REPLY_BYTES)
    except TimeoutError:
        raise SteerbotError(f"{service.name} did not answer in {_REPLY_SECONDS} s.") from None
    if reply.status == 403 and request.path.endswith("/check-runs"):  # GitHub's fine-grained tokens cannot read these
        return {"check_runs": []}
    if reply.status != 200:
        raise SteerbotError(f"GET {request.path} got HTTP {reply.status}. Check what {service.name}'s token may read.")
    try:
        return await asyncio.to_thread(json.loads, reply.body)
    except ValueError:
        raise SteerbotError(f"GET {request.path} got no JSON. Check the url of {service.name}.") from None
