"""Which hosts a list of allowed hosts opens. No I/O."""

from collections.abc import Iterable
from ipaddress import IPv6Address, IPv6Network, ip_address

PRESETS = {
    "pypi": ("pypi.org", "files.pythonhosted.org"),
    "npm": ("registry.npmjs.org", "registry.yarnpkg.com"),
    "crates": ("crates.io", "index.crates.io", "static.crates.io"),
    "go": ("proxy.golang.org", "sum.golang.org"),
    "github": ("github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com"),
}
PRESETS |= {"pip": PRESETS["pypi"], "cargo": PRESETS["crates"]}
WEB_PORTS = (80, 443)
_NAT64 = IPv6Network("64:ff9b::/96")


def expand_hosts(allowed: Iterable[str]) -> tuple[str, ...]:
    """The entries in lower case, with presets replaced by their hosts and pasted URLs cut down to theirs."""
    entries = (entry.strip().lower().rpartition("://")[2].partition("/")[0] for entry in allowed)
    return tuple(dict.fromkeys(host for entry in entries if entry for host in PRESETS.get(entry, (entry,))))


def exact_hosts(allowed: Iterable[str]) -> tuple[str, ...]:
    """Those without a wildcard, which never opens a private address."""
    return tuple(entry for entry in expand_hosts(allowed) if not entry.startswith("*"))


def split_host(entry: str) -> tuple[str, int | None]:
    """`host`, `host:port` or `[IPv6]:port` as a host and a port."""
    host, _, port = entry.rpartition(":")
    if host and port.isdecimal() and (":" not in host or host.endswith("]")):
        return host.strip("[]").rstrip("."), int(port)
    return entry.strip("[]").rstrip("."), None


def host_allowed(host: str, port: int, allowed: Iterable[str]) -> bool:
    """An entry without a port opens 80 and 443, and `*.example.com` opens every name under that one."""
    host = host.lower().strip("[]").rstrip(".")
    return any(
        (host == name or (name.startswith("*.") and host.endswith(name[1:])))
        and (port in WEB_PORTS if listed_port is None else port == listed_port)
        for name, listed_port in map(split_host, expand_hosts(allowed))
    )


def address_allowed(address: str, port: int, allowed: Iterable[str]) -> bool:
    """Whether an allowed name may lead to this IP address: a private one must itself be listed."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        ip = ip_address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour or ip
    names = (str(ip), "localhost") if ip.is_loopback else (str(ip),)
    exact = exact_hosts(allowed)
    special = ip.is_multicast or ip.is_reserved or (isinstance(ip, IPv6Address) and ip.is_site_local)
    return (ip.is_global and not special) or any(host_allowed(name, port, exact) for name in names)
