"""Keeps a replaced leader from finishing a request to its platform that it had begun before."""

from aiohttp import TraceConfig

from bot.core.tenure import check_tenure


def fenced_requests() -> TraceConfig:
    """For an adapter's HTTP session. It checks once a request has its connection, when only the writing is left."""

    async def check(*_: object) -> None:
        check_tenure()

    trace = TraceConfig()
    trace.on_connection_create_end.append(check)
    trace.on_connection_reuseconn.append(check)
    return trace
