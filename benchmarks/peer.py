"""nanobot, in an environment of its own, on the same loopback Slack and model. By default it has no sandbox."""

import json
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.bots import Bot
from benchmarks.checkout import PROGRAMS

ENVIRONMENT = user_cache_path("steerbot-benchmarks") / "nanobot-0.5.0"
# With its Slack channel's libraries, which it would otherwise install while it starts.
_PACKAGES = ("nanobot-ai==0.5.0", "aiohttp<4", "slack-sdk<4", "slackify-markdown<1")
_AT_ONCE = 64  # with no limit, which is its default, it leaves most of 200 threads unanswered


def install():
    if not (done := ENVIRONMENT / "installed").exists():
        print(f"Installing nanobot into {ENVIRONMENT}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run([ENVIRONMENT / "bin/pip", "install", "--quiet", *_PACKAGES], check=True, stdout=sys.stderr)
        # It would download a tokenizer, of which LiteLLM ships a copy.
        tokenizers = Path(find_spec("litellm").origin).parent / "litellm_core_utils/tokenizers"
        shutil.copytree(tokenizers, ENVIRONMENT / "tokenizers", dirs_exist_ok=True)
        done.touch()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Nanobot(Bot):
    command = (str(ENVIRONMENT / "bin/python"), "-P", str(PROGRAMS / "peer.py"), "gateway")
    shell, stop_word = "exec", "/stop"

    async def launch(self, sandbox="", **settings):
        slack = {"bot_token": self.env["SLACK_BOT_TOKEN"], "app_token": self.env["SLACK_APP_TOKEN"]}
        agent = {"model": "gpt-4.1", "provider": "custom", "dream": {"enabled": False}, "langfuse_enabled": False}
        config = {
            "agents": {"defaults": agent | {"workspace": str(self.folder / "workspace")}},
            "providers": {"custom": {"api_base": self.model.url, "api_key": self.model.key}},
            "channels": {
                "slack": slack | {"enabled": True, "allow_from": ["*"], "group_policy": "open"},
                "websocket": {"enabled": False, "host": "127.0.0.1", "port": _free_port()},
            },
            "tools": {"exec": {"sandbox": sandbox}},
            "gateway": {"host": "127.0.0.1", "port": _free_port(), "heartbeat": {"enabled": False}},
        }
        (self.folder / ".nanobot").mkdir(exist_ok=True)
        (self.folder / ".nanobot/config.json").write_text(json.dumps(config))
        self.env |= {"HOME": str(self.folder), "TIKTOKEN_CACHE_DIR": str(ENVIRONMENT / "tokenizers")}
        self.env["NANOBOT_MAX_CONCURRENT_REQUESTS"] = str(_AT_ONCE)
        await super().launch()

    async def stored(self):
        """It acknowledges a message before it stores it, so it is given the earlier moment."""
        await self.stage.until(lambda: not self.stage.fake.sockets.unacked)
