"""A request to a service that is stored before it is sent, and the pull requests that such requests open."""

from dataclasses import dataclass

TOOL = "request"  # the name under which it is a call


@dataclass(frozen=True, slots=True)
class Write:
    service: str
    title: str  # such as "POST https://example.com/items"
    key: str  # of the stored request
    text_key: str  # of all that an approver is shown
    fingerprint: str  # the same for a client's retry
    is_allowed: bool = False  # by the operator, so that nobody is asked
    grant: str = ""  # what an approver may allow for the rest of the thread
    follows: bool = False  # it is sent only if the write before it succeeded


@dataclass(frozen=True, slots=True)
class PullRequest:
    service: str
    repository: str  # such as "acme/shop"
    number: int
    url: str
    branch: str
