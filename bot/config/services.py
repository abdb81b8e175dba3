"""The `[services.NAME]` tables of `steerbot.toml`."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, PrivateAttr, model_validator

from bot.config.fields import AnyCase, Listed, LocalPath, Section, Url, ZeroIsOff
from bot.config.secrets import names_a_secret
from bot.config.triggers import checked_secret
from bot.core.errors import SetupError

ForgeKind: TypeAlias = Literal["github", "gitlab", "gitea"]
PUBLIC_FORGES = {"github": "https://github.com", "gitlab": "https://gitlab.com"}
POLL_SECONDS = 60
REFERENCE = re.compile(r"\$\{(\w+)\}")
_ROUTE = re.compile(r"([A-Za-z]+|\*)\s+([/*][^\s?#]*)")
_BARE_REFERENCE = re.compile(r"(?:^|\s)\$([A-Z_][A-Z\d_]*)\s*$")
_API_URL = re.compile(r"https://api\.github\.com|.*/api/v\d")
_REPOSITORY = re.compile(r"[^\s:@]*[/*][^\s:@]*|\d+")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def _route(value: str) -> str:
    match = _ROUTE.fullmatch(value.strip())
    if not match:
        raise ValueError('expected a method and a path with no query, such as "POST /api/items/*"')
    return f"{match[1].upper()} {match[2]}"


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _logins(value: object) -> object:
    """Not `Listed`, since a login such as copilot[bot] has brackets."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _base_url(value: str) -> str:
    url = urlsplit(value)
    if value and (not url.hostname or url.port == 0 or url.username is not None or url.query or url.fragment):
        raise ValueError("expected a URL with no login or query. Put the credential in headers or token")
    return value.rstrip("/")


def _header_name(value: str) -> str:
    if not _HEADER_NAME.fullmatch(value):
        raise ValueError("expected a header's name, such as Authorization")
    return value


def _credential(value: str) -> str:
    if bare := _BARE_REFERENCE.search(value):
        raise ValueError(f"expected braces around a variable's name, as in ${{{bare[1]}}}")
    return value


def _repository(value: str) -> str:
    if not _REPOSITORY.fullmatch(value):
        raise ValueError('expected a path such as "example/shop" or "example/*", and no URL')
    return value


_Credential = Annotated[str, AfterValidator(_credential)]
_Repository = Annotated[str, AfterValidator(_repository)]
_Routes = Annotated[tuple[Annotated[str, AfterValidator(_route)], ...], BeforeValidator(_one_or_many)]


class ServiceEntry(Section):
    url: Annotated[Url, BeforeValidator(lambda url: str(url).strip()), AfterValidator(_base_url)] = ""
    headers: dict[Annotated[str, AfterValidator(_header_name)], _Credential] = {}
    kind: Annotated[ForgeKind | None, AnyCase] = None
    token: _Credential = ""
    username: str = "x-access-token"  # that git gives with the token
    repositories: Annotated[tuple[_Repository, ...], Listed] = ()  # besides a channel's projects
    reads: _Routes = ()
    allow: _Routes = ()
    gate: _Routes = ()
    forbid: _Routes = ()
    ca_file: LocalPath | None = None
    reviewers: Annotated[
        tuple[str, ...], BeforeValidator(_logins)
    ] = ()  # whose comments on a pull request reach its thread
    poll_seconds: ZeroIsOff = POLL_SECONDS
    webhook_secret: str = ""
    _variables: tuple[str, ...] = PrivateAttr(())

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.url and self.kind not in PUBLIC_FORGES:
            raise ValueError('expected url, or kind = "github" or "gitlab"')
        if self.kind and _API_URL.fullmatch(self.url):
            raise ValueError("expected the url at which the forge's repositories are cloned, and not its API's")
        if self.kind and not self.token:
            raise ValueError('expected a token, such as token = "${FORGE_TOKEN}"')
        if not self.kind and (self.token or self.repositories):
            raise ValueError("expected kind with token and repositories. Any other service takes headers")
        if not self.kind and (self.reviewers or self.webhook_secret):
            raise ValueError("expected kind with reviewers and webhook_secret, which are for pull requests")
        return self

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of those that its credential was filled in from."""
        return self._variables

    def filled(self, fill_in: Callable[[Any], Any], place: str) -> Self:
        headers = fill_in(self.headers)
        token = fill_in(self.token).strip()
        if any(not value.strip().isprintable() or not value.isascii() for value in (token, *headers.values())):
            raise SetupError(f"{place}: a credential has a line break or a character outside ASCII. Copy it again.")
        if self.ca_file and not self.ca_file.is_file():
            raise SetupError(f"{place}.ca_file names {self.ca_file}, which is not a file.")
        secret = self.webhook_secret and checked_secret(fill_in(self.webhook_secret), f"{place}.webhook_secret")
        filled = self.model_copy(update={"headers": headers, "token": token, "webhook_secret": secret})
        named = REFERENCE.findall(" ".join([self.token, *self.headers.values()]))
        filled._variables = tuple(dict.fromkeys(name.upper() for name in named))
        return filled

    def secrets(self, env: Mapping[str, str]) -> list[str]:
        written = [value.strip().rpartition(" ")[2] for name, value in self.headers.items() if names_a_secret(name)]
        return [self.token, self.webhook_secret, *written, *(env[name].strip() for name in self.variables)]
