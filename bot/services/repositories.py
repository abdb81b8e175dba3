"""Which repository of a forge a request is about. No I/O."""

import re
from fnmatch import fnmatchcase
from urllib.parse import unquote

from bot.services.messages import Request, decoded
from bot.services.service import Service, service_at

_GIT = re.compile(r"/(.+?)(?:\.git)?/(?:info/refs|git-upload-pack|git-receive-pack|(?:info/lfs|gitlab-lfs)/.*)")
_API = re.compile(r"(?i)/+api/")
_NAME = r"([^/]+/[^/]+)"
_API_PATHS = {
    "github": re.compile(rf"(?:/api/v3|/api/uploads)?/repos/{_NAME}(?:/.*)?"),
    "gitlab": re.compile(r"/api/v4/projects/([^/]+)(?:/.*)?"),
    "gitea": re.compile(rf"/api/v1/repos/{_NAME}(?:/.*)?"),
}
_FILES = re.compile(rf"/{_NAME}/.*")
_PACKAGES = re.compile(r"/api/packages/([^/]+)/.*")
# What a forge's programs ask before anything else. None of it is about a repository.
_GENERAL = re.compile(r"(?:/api/v\d)?(?:/|/user|/rate_limit|/meta|/version|/metadata)?")
_PLAIN_NAME = re.compile(r"[\w.-]+(?:/[\w.-]+)*", re.ASCII)


def git_repository(request: Request, service: Service) -> str:
    """Its path on the host, if git or Git LFS is asking."""
    is_at_git_host = request.origin == service.addresses[0].origin
    path = service.path_of(request)
    # A path of a forge's API can end in a file's name, which the sender chooses.
    is_api = service.kind and _API.match(decoded(path))
    match = _GIT.fullmatch(path) if is_at_git_host and not is_api else None
    return match[1] if match else ""


def name_at(url: str, service: Service) -> str:
    """The `owner/name` of the repository that is cloned from `url`, if it is on this service."""
    if service_at(url, [service]) is None:
        return ""
    return service.path_of(Request.to("GET", url)).strip("/").removesuffix(".git").lower()


def is_channels(name: str, service: Service) -> bool:
    return bool(_PLAIN_NAME.fullmatch(name)) and any(fnmatchcase(name.lower(), own) for own in service.repositories)


def is_about_the_channels(request: Request, service: Service) -> bool:
    """Whether a read of a forge may have the token."""
    path = service.path_of(request)
    if match := _API_PATHS[service.kind or ""].fullmatch(path):
        return is_channels(unquote(match[1]) if service.kind == "gitlab" else match[1], service)
    if match := _PACKAGES.fullmatch(path):
        return any(own.partition("/")[0] == match[1].lower() for own in service.repositories)
    if _GENERAL.fullmatch(path):
        return True
    if name := git_repository(request, service):
        return is_channels(name, service)
    is_raw_file = request.origin.host == "raw.githubusercontent.com"
    return bool(is_raw_file and (match := _FILES.fullmatch(path)) and is_channels(match[1], service))
