"""Runs in nanobot's environment: its own command, with Slack's address changed and no other host in reach."""

import functools
import os
import socket
import sys

from nanobot.cli.entry import main
from slack_sdk.web.async_client import AsyncWebClient


def loopback_only(host, *arguments, look_up=socket.getaddrinfo, **options):
    if host not in ("127.0.0.1", b"127.0.0.1"):
        print(f"Refused to look up {host!r}", file=sys.stderr)
        raise socket.gaierror(socket.EAI_NONAME, "the benchmark allows only 127.0.0.1")
    return look_up(host, *arguments, **options)


socket.getaddrinfo = loopback_only
AsyncWebClient.__init__ = functools.partialmethod(AsyncWebClient.__init__, base_url=os.environ["SLACK_API_URL"])
sys.exit(main())
