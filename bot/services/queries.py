"""What a GraphQL request asks for. No I/O."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import graphql
from graphql import language as ast

from bot.services.documents import exact_json
from bot.services.messages import Request, decoded
from bot.services.service import Service

MAX_BYTES = 2**20
_MAX_TOKENS = 20_000
_MAX_FIELDS = 20_000  # with fragments spread out
_AT_A_FORGE = re.compile(r"(?i)/+(?:api/+)?graphql/*")
_KEYS = {"query", "variables", "operationName"}
_REPOSITORY_FIELDS = ("repository", "project")  # GitHub's and GitLab's
_HARMLESS_ROOTS = ("__type", "__schema", "__typename", "rateLimit", "viewer", "currentUser")
# Fields that lead from a repository, or from one of its people, to other repositories.
_LEADS_ELSEWHERE = re.compile(
    r"(?i)repositories|organizations?$|gists?$|contribut|starred|watching|pinnable|pinneditems|showcase|enterprise"
    r"|forks|memberships|^groups?$|^projects$|^namespace$|todos|snippets|authoredm|assignedm|requestedm|issuecomments"
)
_OF_A_PERSON_TOO = ("issues", "pullRequests", "commitComments", "discussions", "packages", "projectsV2", "projectV2")


@dataclass(frozen=True, slots=True)
class Document:
    text: str
    variables: dict[str, Any]
    operations: tuple[ast.OperationDefinitionNode, ...]
    fragments: dict[str, ast.FragmentDefinitionNode]
    chosen: Any  # the name of the operation that is to run

    @property
    def only_reads(self) -> bool:
        """Whichever of its operations the server picks."""
        return all(operation.operation is ast.OperationType.QUERY for operation in self.operations)

    @property
    def summary(self) -> str:
        """Such as `mutation Add: addComment`. An operation's name is the sender's own, but its fields are not."""
        lines = []
        for operation in self.operations:
            name = f" {operation.name.value}" if operation.name else ""
            roots = ", ".join(field.name.value for field, depth in self._fields(operation) if depth == 0)
            lines.append(f"{operation.operation.value}{name}: {roots}")
        return "\n".join(lines)

    def stays_within(self, is_own: Callable[[str], bool], known_ids: Collection[str]) -> bool:
        """Whether it reads only the channel's repositories. `known_ids` are those that such reads have returned."""
        for operation in self.operations:
            root = ""
            for field, depth in self._fields(operation):
                if depth == 0:
                    root = field.name.value
                    if not self._is_own_root(field, is_own, known_ids):
                        return False
                elif _leads_elsewhere(field, is_of_repository=depth == 1 and root in _REPOSITORY_FIELDS):
                    return False
        return True

    def _is_own_root(self, field: ast.FieldNode, is_own: Callable[[str], bool], known_ids: Collection[str]) -> bool:
        given = {
            each.name.value: graphql.value_from_ast_untyped(each.value, self.variables)
            for each in field.arguments or ()
        }
        match field.name.value, given:
            case "repository", {"owner": str(owner), "name": str(name)}:
                return is_own(f"{owner}/{name}")
            case "project", {"fullPath": str(path)}:
                return is_own(path)
            case "node", {"id": str(id)}:
                return id in known_ids
            case "search", {"query": str(words)}:
                named = re.findall(r"(?:^|\s)repo:(\S+)", words)
                widens = re.search(r'(?i)\b(?:org|user|owner):|\b(?:OR|NOT)\b|[()"]', words)
                return bool(named) and not widens and all(map(is_own, named))
        return field.name.value in _HARMLESS_ROOTS

    def _fields(self, operation: ast.OperationDefinitionNode) -> Iterator[tuple[ast.FieldNode, int]]:
        """Each with its depth, and before those under it. Raises `ValueError` for a circle of fragments."""
        pending = [(selection, 0) for selection in reversed(operation.selection_set.selections)]
        for _ in range(_MAX_FIELDS):
            if not pending:
                return
            selection, depth = pending.pop()
            inner: ast.Node | None = selection
            if isinstance(selection, ast.FieldNode):
                yield selection, depth
                depth += 1
            elif isinstance(selection, ast.FragmentSpreadNode):
                inner = self.fragments.get(selection.name.value)
            if below := getattr(inner, "selection_set", None):
                pending += [(each, depth) for each in reversed(below.selections)]
        raise ValueError("It has too many fields.")


def _leads_elsewhere(field: ast.FieldNode, *, is_of_repository: bool) -> bool:
    name = field.name.value
    names_another = name in _REPOSITORY_FIELDS and bool(field.arguments)
    return names_another or bool(_LEADS_ELSEWHERE.search(name)) or (name in _OF_A_PERSON_TOO and not is_of_repository)


def is_graphql(request: Request, service: Service | None = None) -> bool:
    """At a forge, any other path with that ending is a file's or a repository's."""
    if service and service.kind and not _AT_A_FORGE.fullmatch(decoded(service.path_of(request))):
        return False
    return request.path_ends_with("graphql")


def documents_in(request: Request) -> list[Document]:
    """One, or each of a batch. None at all if anything about it is in doubt."""
    if len(request.body) > MAX_BYTES:
        return []
    try:
        documents = list(map(_document, _payloads(request)))
        for document in documents:
            _ = document.summary  # which walks it, so that nothing later can fail
    except (ValueError, RecursionError, graphql.GraphQLError):
        return []
    return documents


def _payloads(request: Request) -> list[Any]:
    if request.method == "GET" and not request.body:
        payload: dict[str, Any] = dict(request.query)
        if len(payload) < len(request.query):
            raise ValueError("A parameter is given twice.")
        return [payload | {"variables": exact_json(payload.get("variables", "{}"))}]
    if request.method != "POST" or request.query or request.content_type != "application/json":
        raise ValueError("The server may read it otherwise.")
    parsed = exact_json(request.body)
    return parsed if isinstance(parsed, list) else [parsed]


def _document(payload: Any) -> Document:
    if not isinstance(payload, dict) or not isinstance(payload.get("query"), str) or payload.keys() - _KEYS:
        raise ValueError("It may name a stored query.")
    variables = payload.get("variables") or {}
    definitions = graphql.parse(payload["query"], no_location=True, max_tokens=_MAX_TOKENS).definitions
    operations = tuple(each for each in definitions if isinstance(each, ast.OperationDefinitionNode))
    fragments = {each.name.value: each for each in definitions if isinstance(each, ast.FragmentDefinitionNode)}
    if not operations or len(operations) + len(fragments) < len(definitions) or not isinstance(variables, dict):
        raise ValueError("It is no plain request.")
    return Document(payload["query"], variables, operations, fragments, payload.get("operationName"))
