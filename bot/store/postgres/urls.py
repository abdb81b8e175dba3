"""Reads the database's URL as `psql` would, where the driver would quietly read it otherwise."""

import re
from urllib.parse import parse_qsl

from bot.core.errors import SetupError

SETTING = "STEERBOT_DATABASE_URL"
# A stray @ or / must not make a host name of half the password, which the driver would then look up.
_URL = re.compile(
    r"(?P<start>postgres(?:ql)?://(?:[^@/?#\s]*@)?)(?P<hosts>[^@/?#\s]*)(?P<path>/[^@?#]*)?(?:\?(?P<query>[^#]*))?"
)
_QUOTED = re.compile(r"""(["'])(.*)\1""")  # `docker run --env-file` passes quotes on
_PORT = re.compile(r":(\d+)$")


def one_for_each_host(url: str) -> list[str]:
    """Raises `SetupError`."""
    quoted = _QUOTED.fullmatch(url)
    parts = _URL.fullmatch(quoted[2].strip() if quoted else url)
    if not parts:
        raise unusable()
    start, hosts, path, query = parts.groups("")
    options = dict(parse_qsl(query))
    if "host" in options:  # such as a socket's folder; the driver heeds it only if there is no other
        if port := _PORT.search(hosts):
            query = f"port={port[1]}&{query}"
        hosts = ""
    elif "port" in options and hosts and "," not in hosts:
        hosts = f"{_PORT.sub('', hosts)}:{options['port']}"
    if "," in hosts and not all(hosts.split(",")):
        raise unusable()
    return [f"{start}{host}{path}?{query}" for host in hosts.split(",")]


def unusable() -> SetupError:
    """It quotes nothing, since the part that cannot be read is often half a password."""
    return SetupError(
        f"{SETTING} cannot be used. Write it as postgresql://USER:PASSWORD@HOST:5432/DATABASE, "
        "percent-encode any space or @ : / ? # % in the password, and check the options after the `?`."
    )
