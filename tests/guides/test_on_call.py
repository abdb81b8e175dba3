import json
import socket

from aiohttp import web

from tests.fakes.service import TOKEN
from tests.guides.reader import Reader
from tests.services.conftest import sh
from tests.triggers.conftest import SECRET, top_level


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def test_an_on_call_channel(served, chat, model, service):
    async def errors(http, request):
        return web.json_response({"errors_since": "version 42"} if request.is_signed_in else {})

    async def thread_of_trigger(number):
        return (await served.until(lambda: top_level(chat)[number - 1 :]))[0].thread

    service.routes["GET /checkout"] = errors
    served.env["SSL_CERT_FILE"] = str(service.ca_file)
    own = {"your-ops-token": TOKEN, "your-hook-secret": SECRET, "C0123ABCD": chat.channel}
    own |= {"U0123ABCD": chat.ids["alice"], "https://ops.example.com": service.url, "8091": str(free_port())}
    reader = Reader("on-call", served, own)
    reader.saves(".env")
    reader.saves("steerbot.toml")
    await reader.starts_steerbot()

    await reader.runs_shell()
    reader.thread = await thread_of_trigger(1)
    await reader.sees()
    request = await sh(model, await model.next(), f"curl -sS {service.url}/checkout")
    assert "version 42" in request.last
    request.call("shell", command=f"""curl -sS --json '{{"version": 41}}' {service.url}/checkout/rollback""")
    await reader.sees()
    assert not service.writes
    await reader.acts()
    (await model.next()).say("Errors began with version 42, so I rolled checkout back to 41.")
    await reader.sees()
    [write] = service.writes
    assert write.is_signed_in and json.loads(write.body) == {"version": 41}

    await reader.acts()
    await reader.sees()
    await reader.acts()
    reader.thread = await thread_of_trigger(2)
    await reader.sees()
    assert "Summarise last night's incidents." in (await model.next()).text
    assert reader.is_done
