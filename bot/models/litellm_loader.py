"""The only place that imports LiteLLM: once, off the event loop, offline and quietly."""

import asyncio
import gc
import logging
import os
import threading
import warnings
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from types import ModuleType

_SWITCHES = {
    "LITELLM_OFFLINE_MODE": "true",  # no price list, header list or tokenizer is downloaded
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # otherwise the import copies `.env`, with the bot's tokens, into the environment
}
# Past these, a call would wait in LiteLLM's pool, where nobody sees it and a steer has no precedence.
_CONNECTION_LIMITS = ("AIOHTTP_CONNECTOR_LIMIT", "AIOHTTP_CONNECTOR_LIMIT_PER_HOST")
_NEVER_REACHED = "1000000"  # LiteLLM takes 0 for aiohttp's default, which is 100


async def load_litellm() -> ModuleType:
    """Cancelling this returns at once, and the import goes on for the next caller."""
    loading = _start()
    if loading.done():
        return loading.result()
    return await asyncio.wrap_future(loading)


@cache
def _start() -> Future[ModuleType]:
    os.environ.update(_SWITCHES)
    for limit in _CONNECTION_LIMITS:
        os.environ.setdefault(limit, _NEVER_REACHED)
    # A steer can cancel a call after LiteLLM has made the coroutine for its request and before it awaits it.
    warnings.filterwarnings("ignore", r"coroutine '\w+\.a(sync_)?(completion|response|streaming)\w*' was never awaited")
    loading: Future[ModuleType] = Future()
    loading.set_running_or_notify_cancel()  # a running future cannot be cancelled by one of its waiters
    threading.Thread(target=_load, args=(loading,), name="load-litellm", daemon=True).start()
    return loading


def _load(loading: Future[ModuleType]) -> None:
    # Each collection of the growing heap would hold the interpreter lock, and with it the event loop.
    collecting = gc.isenabled()
    gc.disable()
    try:
        import litellm

        litellm.suppress_debug_info = True
        # Otherwise each streamed call is tokenized on the event loop, for LiteLLM's own logs, by a 115 MB tokenizer.
        litellm.disable_token_counter = True
        logging.getLogger("LiteLLM").disabled = True
        _warm_up(litellm)
        gc.freeze()  # later collections then skip all that LiteLLM has loaded
        loading.set_result(litellm)
    except Exception as error:
        loading.set_exception(error)
    finally:
        if collecting:
            gc.enable()


def _warm_up(litellm: ModuleType) -> None:
    """Does here what the first call would otherwise do on the event loop."""
    with suppress(RuntimeError):  # once the main thread has ended, the pool in which it logs this takes no work
        litellm.completion(model="openai/gpt-4.1", messages=[{"role": "user", "content": "."}], mock_response=".")
    # Making this client reads the certificates. LiteLLM does not document it, so nothing else may depend on it.
    getattr(litellm, "module_level_client", None)
