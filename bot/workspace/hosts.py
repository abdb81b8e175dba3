"""Which hosts a list of allowed hosts opens. No I/O."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

PRESETS = {
    "pypi": ("pypi.org", "files.pythonhosted.org"),
    "npm": ("registry.npmjs.org", "registry.yarnpkg.com"),
    "crates": ("crates.io", "index.crates.io", "static.crates.io"),
    "go": ("proxy.golang.org", "sum.golang.org", "storage.googleapis.com"),  # the proxy redirects large modules
    "github": ("github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com"),
}
PRESETS |= {"pip": PRESETS["pypi"], "cargo": PRESETS["crates"]}
WEB_PORTS = (80, 443)
_METADATA_V6 = IPv6Network("fd00:ec2::/32")  # AWS has it outside the link-local range
_NAT64 = IPv6Network("64:ff9b::/96")


def expand_hosts(allowed: Iterable[str]) -> tuple[str, ...]:
    """The entries in lower case, with presets replaced by their hosts and pasted URLs cut down to theirs."""
    hosts: list[str] = []
    for entry in allowed:
        without_scheme = entry.strip().lower().rpartition("://")[2]
        name = without_scheme.partition("/")[0]
        if name:
            hosts += PRESETS.get(name, (name,))
    return tuple(dict.fromkeys(hosts))


def exact_hosts(allowed: Iterable[str]) -> tuple[str, ...]:
    """Those without a wildcard, which never opens a private address."""
    return tuple(entry for entry in expand_hosts(allowed) if not entry.startswith("*"))


def split_host(entry: str) -> tuple[str, int | None]:
    """`host`, `host:port` or `[IPv6]:port` as a host and a port."""
    host, _, port = entry.rpartition(":")
    is_bare_ipv6 = ":" in host and not host.endswith("]")
    if host and port.isdecimal() and not is_bare_ipv6:
        return _bare(host), int(port)
    return _bare(entry), None


def host_allowed(host: str, port: int, allowed: Iterable[str]) -> bool:
    """An entry without a port opens 80 and 443, and `*.example.com` opens every name under that one."""
    host = _bare(host.lower())
    for entry in expand_hosts(allowed):
        name, listed_port = split_host(entry)
        is_under_wildcard = name.startswith("*.") and host.endswith(name.removeprefix("*"))
        open_ports = WEB_PORTS if listed_port is None else (listed_port,)
        if (host == name or is_under_wildcard) and port in open_ports:
            return True
    return False


def address_allowed(address: str, port: int, allowed: Iterable[str]) -> bool:
    """Whether an allowed name may lead to this IP address: a private one must itself be listed."""
    ip = _unwrapped(ip_address(address))
    if _is_public(ip):
        return True
    names = (str(ip), "localhost") if ip.is_loopback else (str(ip),)
    exact = exact_hosts(allowed)
    return any(host_allowed(name, port, exact) for name in names)


def is_hosts_own(address: str) -> bool:
    """Where a machine's private servers are, and where its cloud hands it credentials."""
    ip = _unwrapped(ip_address(address))
    return ip.is_loopback or ip.is_link_local or ip.is_unspecified or ip in _METADATA_V6


def _bare(host: str) -> str:
    return host.strip("[]").rstrip(".")


def _unwrapped(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 address stands for, if it stands for one."""
    if isinstance(ip, IPv4Address):
        return ip
    if ip in _NAT64:
        return IPv4Address(ip.packed[-4:])
    return ip.ipv4_mapped or ip.sixtofour or ip


def _is_public(ip: IPv4Address | IPv6Address) -> bool:
    is_site_local = isinstance(ip, IPv6Address) and ip.is_site_local
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or is_site_local)
