"""Steers a run from another process, through a Redis list. Needs `pip install redis` and a server at REDIS_URL.

python examples/redis_steering.py run "Compare three message queues"
python examples/redis_steering.py steer "Leave out anything that needs Java"
"""

import json
import os
import sys
from typing import Any
from uuid import uuid4

from redis import Redis

from bot import SteeringMessage

# One script, so that two senders cannot both take the last place.
PUSH = "if redis.call('llen', KEYS[1]) < tonumber(ARGV[2]) then return redis.call('rpush', KEYS[1], ARGV[1]) end"


class RedisSteering:
    """Whoever can write to the key can steer the agent, so give each agent its own and protect the server."""

    enabled = True

    def __init__(self, url: str, key: str = "steerbot:steers", max_messages: int = 50) -> None:
        self._redis: Any = Redis.from_url(url, socket_timeout=5, socket_connect_timeout=5)
        self._key, self._max_messages = key, max_messages

    def queue_message(self, message: str, priority: int = 5) -> str:
        note = {"id": f"steer_{uuid4().hex}", "content": message, "priority": priority}
        return str(note["id"]) if self._redis.eval(PUSH, 1, self._key, json.dumps(note), self._max_messages) else ""

    def get_pending_messages(self) -> list[SteeringMessage]:
        notes = map(json.loads, self._redis.lrange(self._key, 0, -1))
        return [SteeringMessage(note["content"], note["priority"]) for note in notes]

    def process_steering(self, context: dict[str, Any] | None = None) -> bool:
        note = self._redis.lpop(self._key)
        if note and context is not None:
            context.setdefault("steering_messages", []).append(json.loads(note))
        return note is not None

    def clear_messages(self) -> int:
        return int(self._redis.pipeline().llen(self._key).delete(self._key).execute()[0])

    def has_pending_messages(self) -> bool:
        return bool(self._redis.exists(self._key))


if __name__ == "__main__":
    steering = RedisSteering(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"))
    match sys.argv[1:]:
        case ["run", task]:
            from bot import Agent

            print(Agent(name="Researcher", message_steering=steering).start(task))
        case ["steer", text]:
            print(steering.queue_message(text) or sys.exit("The queue is full. Try again once the run has read it."))
        case _:
            sys.exit(__doc__)
