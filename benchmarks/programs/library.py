"""Uses the Python API. Each line is [number, text]: a task for a new agent, or else a steer or a stop for that one."""

import json
import sys
import threading
from contextlib import suppress

from bot import Agent, RunStopped


def work(agent, task):
    with suppress(RunStopped):
        print(agent.start(task), flush=True)


agents = {}
for number, text in map(json.loads, sys.stdin):
    if number not in agents:
        agents[number] = Agent(tools=["read_file", "shell"], message_steering=True)
        threading.Thread(target=work, args=(agents[number], text), daemon=True).start()
    elif text == "stop":
        agents[number].stop()
    else:
        agents[number].steer(text)
