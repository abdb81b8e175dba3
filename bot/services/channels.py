"""Which services a channel has: those that it lists, and those that its forge tokens stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from bot.config.file import Channel, Config
from bot.config.services import PUBLIC_FORGES, ForgeKind, ServiceEntry
from bot.services.messages import Origin
from bot.services.repositories import name_at
from bot.services.service import PLACEHOLDER, Address, Service, service_at

# In the order in which they claim the project's host. None is whatever forge that is.
_TOKENS: dict[str, ForgeKind | None] = {
    "GIT_TOKEN": None,
    "GH_TOKEN": "github",
    "GITHUB_TOKEN": "github",
    "GITLAB_TOKEN": "gitlab",
    "GITEA_TOKEN": "gitea",
}
_GITHUB_HOSTS = ("api.github.com", "uploads.github.com", "raw.githubusercontent.com")


def services_of(channel: Channel, config: Config, env: Mapping[str, str]) -> tuple[Service, ...]:
    services = [
        _service(name, config.services[name], config.services[name].variables, env) for name in channel.services
    ]
    for variable in _TOKENS:
        entry = _entry_for_token(variable, channel, env) if variable in channel.credentials else None
        if entry is None:
            continue
        if known := service_at(entry.url, services):
            services[services.index(known)] = replace(known, variables={**known.variables, variable: PLACEHOLDER})
        else:
            services.append(_service(Origin.of(entry.url).host, entry, (variable,), env))
    return with_repositories(services, channel.all_projects)


def with_repositories(services: Sequence[Service], urls: Sequence[str]) -> tuple[Service, ...]:
    def extended(service: Service) -> Service:
        names = (name_at(url, service) for url in urls if service.kind)
        return replace(service, repositories=(*service.repositories, *filter(None, names)))

    return tuple(map(extended, services))


def _entry_for_token(variable: str, channel: Channel, env: Mapping[str, str]) -> ServiceEntry | None:
    """None if nothing says which host it is for."""
    kind = _TOKENS[variable]
    url = PUBLIC_FORGES.get(kind or "", "")
    project = next(iter(channel.all_projects), "")
    if urlsplit(project).scheme in ("http", "https"):
        origin = Origin.of(project)
        by_name = _kind_by_name(origin.host)
        listed = [name for name in _TOKENS if name in channel.credentials]
        claimant = next((name for name in listed if _TOKENS[name] in (None, by_name)), listed[0])
        if _TOKENS[claimant] == kind:
            url = origin.url
            kind = by_name or kind or "gitea"
    if not url:
        return None
    login = {"username": env["GIT_USERNAME"]} if "GIT_USERNAME" in channel.credentials else {}
    return ServiceEntry.model_validate({"kind": kind, "url": url, "token": env[variable].strip(), **login})


def _kind_by_name(host: str) -> ForgeKind | None:
    return next((kind for kind in _TOKENS.values() if kind and kind in host), None)


def _service(name: str, entry: ServiceEntry, variables: Sequence[str], env: Mapping[str, str]) -> Service:
    address = Address.of(entry.url or PUBLIC_FORGES[entry.kind or ""])
    is_public_github = entry.kind == "github" and address.url == PUBLIC_FORGES["github"]
    others = [Address.of(f"https://{host}") for host in _GITHUB_HOSTS if is_public_github]
    service = Service(
        name=name,
        addresses=(address, *others),
        headers=tuple((key.lower(), value.strip()) for key, value in entry.headers.items()),
        variables=dict.fromkeys(variables, PLACEHOLDER) | _forge_variables(entry.kind, address, is_public_github),
        reads=entry.reads,
        allow=entry.allow,
        gate=entry.gate,
        forbid=entry.forbid,
        ca_file=entry.ca_file,
        kind=entry.kind,
        token=entry.token.strip(),
        username=entry.username,
        repositories=tuple(name.lower().strip("/").removesuffix(".git") for name in entry.repositories),
    )
    secrets = entry.secrets(env)
    return replace(service, secrets=(*secrets, service.git_login) if entry.kind else tuple(secrets))


def _forge_variables(kind: ForgeKind | None, address: Address, is_public_github: bool) -> dict[str, str]:
    """What each forge's own program reads."""
    match kind:
        case "github" if is_public_github:
            return {"GH_TOKEN": PLACEHOLDER}
        case "github":
            return {"GH_ENTERPRISE_TOKEN": PLACEHOLDER, "GH_HOST": address.origin.authority}
        case "gitlab":
            return {"GITLAB_TOKEN": PLACEHOLDER, "GITLAB_HOST": address.url}
        case "gitea":
            return {"GITEA_TOKEN": PLACEHOLDER}
    return {}
