"""What becomes of a request to a service. It is a pure rule, and whatever is in doubt is a write."""

import glob
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from bot.services import overrides, pushes, queries
from bot.services.documents import exact_json
from bot.services.messages import Refusal, Request, decoded, header
from bot.services.repositories import git_repository, is_about_the_channels, is_channels
from bot.services.service import Service

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_NEVER_SENT = ("TRACE", "TRACK", "CONNECT")
_FETCH_TYPE = "application/x-git-upload-pack-request"
_FETCH_OPENING = re.compile(rb"[0-9a-f]{4}|\x1f\x8b")  # a line's length, or gzip's mark
_LFS_TYPE = "application/vnd.git-lfs+json"
_LFS_BATCH_KEYS = {"operation", "objects", "transfers", "ref", "hash_algo"}
_LFS_LOCK_KEYS = {"ref", "cursor", "limit"}
_MOST_LFS_BYTES = 2**20
_LONGEST_PATH = 4_096


@dataclass(frozen=True, slots=True)
class Ruling:
    action: Literal["read", "allow", "hold"]  # the last two are stored, and only the last needs an approval
    has_credential: bool = True


def judge(request: Request, service: Service, *, reads_any_repository: bool, known_ids: Collection[str]) -> Ruling:
    """Raises `Refusal` for what is never sent. `known_ids` are from earlier GraphQL replies."""
    _refuse_what_cannot_be_judged(request)
    paths = (request.path, service.path_of(request))
    refuse_if_forbidden(request, service)
    if _loosely_matches(service.gate, request.method, paths):
        return _write("hold", request)
    if _matches(service.reads, request.method, paths):
        return Ruling("read")
    if _is_read(request, service):
        return _read(request, service, known_ids) if service.kind and not reads_any_repository else Ruling("read")
    if service.is_model:
        raise Refusal("This key is only for asking the model.")
    return _write("allow" if _matches(service.allow, request.method, paths) else "hold", request)


def refuse_if_forbidden(request: Request, service: Service) -> None:
    if _loosely_matches(service.forbid, request.method, (request.path, service.path_of(request))):
        raise Refusal(f"The operator forbids this request to {service.name}. Do not seek the same effect another way.")


def _refuse_what_cannot_be_judged(request: Request) -> None:
    if request.method in _NEVER_SENT or not (request.method.isalpha() and request.method.isupper()):
        raise Refusal("That method is never sent. Use an ordinary one, in capitals.", 405)
    if header(request.headers, "upgrade") not in ("", "h2c"):  # h2c is only an offer, which is left out
        raise Refusal("WebSockets and other upgrades cannot be judged. Use plain HTTP requests.")
    if overriding := overrides.first_in(request):
        raise Refusal(f"{overriding} would make this another request than it seems. Send that one directly.")
    if len(request.path) > _LONGEST_PATH:
        raise Refusal(f"A path may have {_LONGEST_PATH:,} characters.", 414)
    path = decoded(request.path)
    has_dots = any(segment.partition(";")[0] in (".", "..") for segment in path.split("/"))
    if has_dots or "#" in request.target or re.search(r"[\x00-\x1f\x7f\\]", path):
        raise Refusal(
            "A path with . or .. as a part, a backslash or a control character is refused. Spell it out.", 400
        )


def _write(action: Literal["allow", "hold"], request: Request) -> Ruling:
    if header(request.headers, "content-encoding") not in ("", "identity"):
        raise Refusal("A compressed body cannot be shown to an approver. Send it uncompressed.", 415)
    return Ruling(action)


def _is_read(request: Request, service: Service) -> bool:
    is_safe = request.method in _SAFE_METHODS and not request.body
    if queries.is_graphql(request, service) and not (is_safe and not request.query):
        documents = queries.documents_in(request)
        return bool(documents) and all(document.only_reads for document in documents)
    return is_safe or (request.method == "POST" and _is_git_read(request, service))


def _is_git_read(request: Request, service: Service) -> bool:
    """The body must be git's too, since another API may take the same ending for the name of something to create."""
    if request.query or not git_repository(request, service):
        return False
    if request.path.endswith("/git-upload-pack"):
        return request.content_type == _FETCH_TYPE and bool(_FETCH_OPENING.match(request.body))
    if request.path.endswith("/git-receive-pack"):  # git tries its login with this before a large push
        return request.content_type == pushes.REQUEST_TYPE and request.body == pushes.FLUSH
    return request.content_type == _LFS_TYPE and len(request.body) <= _MOST_LFS_BYTES and _is_lfs_read(request)


def _is_lfs_read(request: Request) -> bool:
    try:
        asked = exact_json(request.body)
    except ValueError:
        return False
    if not isinstance(asked, dict):
        return False
    if request.path.endswith("/info/lfs/objects/batch"):
        return asked.get("operation") == "download" and asked.keys() <= _LFS_BATCH_KEYS
    return request.path.endswith("/info/lfs/locks/verify") and asked.keys() <= _LFS_LOCK_KEYS


def _read(request: Request, forge: Service, known_ids: Collection[str]) -> Ruling:
    if not queries.is_graphql(request, forge):
        return Ruling("read", has_credential=is_about_the_channels(request, forge))
    documents = queries.documents_in(request)
    is_own = all(each.stays_within(lambda name: is_channels(name, forge), known_ids) for each in documents)
    # GitHub answers no query without a token, so one that reaches further is put to a person.
    return Ruling("read" if is_own else "hold")


def _matches(routes: Iterable[str], method: str, paths: Collection[str]) -> bool:
    for route in routes:
        wanted, pattern = route.split(" ")
        literal = "*".join(map(glob.escape, pattern.split("*")))
        if wanted in ("*", method) and any(fnmatchcase(path, literal) for path in paths):
            return True
    return False


def _loosely_matches(routes: Iterable[str], method: str, paths: Collection[str]) -> bool:
    """For rules that restrict, which must hold however a server might spell the same path."""
    spellings = [spelling for path in map(_normal, paths) for spelling in (path, f"{path}/")]
    normal_routes = [f"{wanted} {_normal(pattern) or '/'}" for wanted, pattern in map(str.split, routes)]
    methods = (method, "GET") if method == "HEAD" else (method,)
    return any(_matches(normal_routes, each, spellings) for each in methods)


def _normal(path: str) -> str:
    without_parameters = re.sub(r";[^/]*", "", decoded(path).lower())
    return re.sub(r"/+", "/", without_parameters).rstrip("/")
