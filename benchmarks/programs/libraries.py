"""The floor of a launch: imports the libraries that a platform cannot do without, and prints the CPU time spent."""

import gc
import os
import sys
import time
from importlib import import_module

_SDKS = {"slack": "slack_bolt.async_app", "discord": "discord"}

gc.disable()
for name in ("asyncio", "aiohttp", "aiosqlite", "pydantic_settings", _SDKS[sys.argv[1]]):
    import_module(name)
print(time.process_time(), flush=True)
os._exit(0)  # a launch does not include the interpreter's end
