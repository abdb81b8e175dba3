"""The rule for each request, as a table."""

import json

import pytest

from bot.config.file import Channel, Config
from bot.config.services import ServiceEntry
from bot.services.channels import services_of
from bot.services.messages import Refusal, Request
from bot.services.policy import judge
from bot.services.service import PLACEHOLDER, service_for

JSON = (("content-type", "application/json"),)
ENTRIES = {
    "ops": {
        "url": "https://ops.test/grafana/",
        "reads": ["post /api/ds/query"],
        "allow": ["POST /api/annotations", "PUT /api/marks/[1]"],
        "gate": ["GET /api/admin/*", "GET /keys"],
        "forbid": ["DELETE *"],
    },
    "hub": {"kind": "GitHub", "token": "t", "repositories": ["tools/*"]},
    "lab": {"kind": "gitlab", "token": "t"},
}
SERVICES = services_of(
    Channel(services=list(ENTRIES), project="https://github.com/Acme/Shop.git", projects=["https://gitlab.com/a/b/c"]),
    Config(services={name: ServiceEntry.model_validate(entry) for name, entry in ENTRIES.items()}),
    {},
)
OPS, API = "https://ops.test/grafana", "https://api.github.com"


def fate(request):
    try:
        ruling = judge(request, service_for(request, SERVICES), reads_any_repository=False, known_ids={"PR_1"})
    except Refusal:
        return "refused"
    return ruling.action if ruling.has_credential else "read without the token"


REQUESTS = {
    "read": [
        f"GET {OPS}/api/dashboards?q=x",
        f"OPTIONS {OPS}",
        f"POST {OPS}/api/ds/query",
        f"GET {API}/repos/acme/shop/issues/1",
        f"GET {API}/repos/tools/lint",
        f"GET {API}/user",
        f"GET {API}/repos/acme/shop/contents/graphql?ref=main",
        "GET https://github.com/ACME/shop/info/refs?service=git-receive-pack",
        "GET https://raw.githubusercontent.com/acme/shop/main/README",
        "GET https://gitlab.com/api/v4/projects/a%2Fb%2Fc/merge_requests",
    ],
    "read without the token": [
        f"GET {API}/repos/acme/shop-secrets",
        f"GET {API}/repos/acme/shop%2F..x",
        f"GET {API}/user/repos",
        f"GET {API}/repos/acme/payroll/contents/graphql",
        f"GET {API}/search/code?q=password",
        f"GET {API}/repositories/7",
        "GET https://github.com/acme/payroll.git/info/refs",
        "GET https://github.com/acme/payroll/x/acme/shop/info/refs",
        "GET https://gitlab.com/api/v4/projects/a%2Fb/issues",
    ],
    "allow": [f"POST {OPS}/api/annotations?x=1", f"PUT {OPS}/api/marks/[1]"],
    "hold": [
        f"POST {OPS}/api/annotations/1",
        f"POST {OPS}/api/%61nnotations",
        f"PUT {OPS}/api/marks/1",
        f"PURGE {OPS}/cache",
        f"POST {OPS}/api/git-upload-pack",
        *(f"GET {OPS}{path}" for path in ("/api/admin/users", "/API/admin/", "/api/admin", "/api//%2561dmin;x/users")),
        f"GET {OPS}/keys/",
        f"HEAD {OPS}/keys",
        f"GET {API}/graphql?query=mutation%7Bstar%7D",
    ],
    "refused": [
        f"DELETE {OPS}/api/annotations",
        f"delete {OPS}/x",
        f"TRACE {OPS}/",
        f"GET {OPS}/x?_method=DELETE",
        f"GET {API}/user?sudo=root",
        *(f"GET {OPS}/a/{dots}/keys" for dots in ("..", "%2e%2E", "..;", "%252e.", "x%5C..", "%00")),
    ],
}


@pytest.mark.parametrize(("expected", "line"), [(name, line) for name, lines in REQUESTS.items() for line in lines])
def test_each_request_meets_its_fate(expected, line):
    assert fate(Request.to(*line.split())) == expected


@pytest.mark.parametrize(
    ("expected", "method", "header", "body"),
    [
        ("hold", "GET", ("accept", "*/*"), b"drop=all"),
        ("refused", "GET", ("x-http-method-override", "DELETE"), b""),
        ("refused", "GET", ("x_original_url", "/keys"), b""),
        ("refused", "POST", ("content-encoding", "gzip"), b"\x1f\x8b"),
    ],
)
def test_a_header_or_body_cannot_make_a_write_of_a_read(expected, method, header, body):
    assert fate(Request.to(method, f"{OPS}/x", (header,), body)) == expected


FORM, PARTS = "application/x-www-form-urlencoded", "multipart/form-data; boundary=b"
LFS, FETCH = "application/vnd.git-lfs+json", "application/x-git-upload-pack-request"
SHOP = "https://github.com/acme/shop.git"
FILES = "https://gitlab.com/api/v4/projects/a%2Fb%2Fc/files"


@pytest.mark.parametrize(
    ("expected", "url", "kind", "body"),
    [
        ("refused", f"{OPS}/api/ds/query", FORM, "a=1&%5Fmethod=DELETE"),
        ("refused", f"{OPS}/api/ds/query", "", "_method=DELETE"),
        ("refused", f"{OPS}/api/annotations", PARTS, '--b\r\nContent-Disposition: form-data; name="_method"\r\n'),
        ("refused", f"{OPS}/api/annotations", "application/json", '{"\\u005fmethod" : "DELETE"}'),
        ("allow", f"{OPS}/api/annotations", FORM, "payment_method=card&text=_method"),
        ("allow", f"{OPS}/api/annotations", "application/json", '{"pay_method": "say \\"_method\\": &_method="}'),
        ("read", f"{SHOP}/git-upload-pack", FETCH, "0014command=ls-refs\n0000"),
        ("read", f"{SHOP}/info/lfs/objects/batch", LFS, '{"operation": "download", "objects": []}'),
        ("read", f"{SHOP}/info/lfs/locks/verify", LFS, '{"ref": {"name": "refs/heads/main"}}'),
        ("hold", f"{SHOP}/info/lfs/objects/batch", LFS, '{"operation": "upload", "objects": []}'),
        ("hold", f"{FILES}/info/lfs/locks/verify", LFS, "{}"),
        ("hold", f"{FILES}/graphql", "application/json", '{"query": "{ __typename }"}'),
        ("hold", f"{OPS}/keys/info/lfs/locks/verify", LFS, '{"value": "x"}'),
        ("hold", f"{OPS}/keys/info/lfs/objects/batch", "application/json", '{"operation": "download"}'),
        ("hold", f"{OPS}/keys/git-upload-pack", FETCH, '{"value": "x"}'),
    ],
)
def test_a_post_passes_unasked_only_as_what_it_seems(expected, url, kind, body):
    assert fate(Request.to("POST", url, (("content-type", kind),), body.encode())) == expected


def test_a_path_that_would_take_long_to_match_is_refused():
    assert fate(Request.to("POST", API + "/repos" * 10_000)) == "refused"


OWN = 'repository(owner: "acme", name: "shop")'
QUERIES = {
    "read": [
        {"query": f"fragment F on Issue {{ title }} query {{ {OWN} {{ issues {{ nodes {{ ...F }} }} }} }}"},
        {"query": 'query($o: String!) { repository(owner: $o, name: "shop") { id } }', "variables": {"o": "acme"}},
        {"query": '{ node(id: "PR_1") { id } viewer { login } } # mutation'},
        {"query": '{ search(query: "repo:acme/shop is:open", type: ISSUE) { issueCount } }'},
        [{"query": "{ rateLimit { cost } }"}],
    ],
    "hold": [
        {"query": "query A { viewer { login } } mutation B { star }", "operationName": "A"},
        [{"query": "{ rateLimit { cost } }"}, {"query": "mutation { star }"}],
        {"query": "subscription { news }"},
        {"query": "{ viewer { login } }", "extensions": {"persistedQuery": {"sha256Hash": "0"}}},
        {"query": "{ viewer { login }"},
        {"query": "{ ...A } fragment A on Query { ...A }"},
        {"query": "{ a " * 5000 + "}" * 5000},
        {"query": '{ repository(owner: "acme", name: "payroll") { id } }'},
        {"query": '{ ... { mine: repository(owner: $unset, name: "shop") { id } } }'},
        {"query": f'{{ {OWN} {{ owner {{ repository(name: "payroll") {{ id }} }} }} }}'},
        {"query": "{ viewer { repositories { nodes { name } } } }"},
        {"query": "{ viewer { issues { nodes { body } } } }"},
        {"query": '{ node(id: "PR_2") { id } }'},
        {"query": '{ search(query: "repo:acme/shop OR password", type: ISSUE) { issueCount } }'},
        '{"query": "{ viewer { login } }", "Query": "mutation { star }"}',
        [],
    ],
}


@pytest.mark.parametrize(("expected", "body"), [(name, body) for name, bodies in QUERIES.items() for body in bodies])
def test_graphql_is_a_read_only_if_all_of_it_reads_the_channels_repositories(expected, body):
    text = body if isinstance(body, str) else json.dumps(body)
    assert fate(Request.to("POST", f"{API}/graphql", JSON, text.encode())) == expected


def test_a_path_outside_the_prefix_is_no_services():
    assert service_for(Request.to("GET", "https://ops.test/grafana-admin"), SERVICES) is None


@pytest.mark.parametrize(
    ("project", "credentials", "expected"),
    [
        ("", ["GITHUB_TOKEN", "GIT_TOKEN"], {"GITHUB_TOKEN": "github github.com"}),
        ("git@github.com:a/b.git", ["GH_TOKEN"], {"GH_TOKEN": "github github.com"}),
        ("https://code.test/a/b", ["GITHUB_TOKEN"], {"GITHUB_TOKEN": "github code.test"}),
        ("https://github.com/a/b", ["GIT_TOKEN"], {"GIT_TOKEN": "github github.com"}),
        (
            "https://gitlab.corp.test/a/b",
            ["GH_TOKEN", "GITLAB_TOKEN"],
            {"GH_TOKEN": "github github.com", "GITLAB_TOKEN": "gitlab gitlab.corp.test"},
        ),
    ],
)
def test_a_forge_token_among_the_credentials_becomes_the_service_that_it_is_for(project, credentials, expected):
    services = services_of(Channel(project=project, credentials=credentials), Config(), {n: n for n in credentials})
    assert {service.token: f"{service.kind} {service.name}" for service in services} == expected
    assert all(service.variables[service.token] == PLACEHOLDER for service in services)


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ({"kind": "github", "token": "t", "url": "https://api.github.com"}, "not its API's"),
        ({"kind": "gitlab", "token": "t", "url": "https://lab.test/api/v4/"}, "not its API's"),
        ({"kind": "github", "token": "t", "repositories": ["https://github.com/a/b"]}, "such as"),
        ({"kind": "github", "token": "t", "repositories": ["acme"]}, "such as"),
        ({"kind": "github", "token": "$GITHUB_TOKEN"}, "{GITHUB_TOKEN}"),
        ({"url": "https://ops.test", "headers": {"Authorization": "Bearer $OPS_TOKEN"}}, "{OPS_TOKEN}"),
    ],
)
def test_an_entry_that_could_never_work_is_refused_with_the_remedy(entry, advice):
    with pytest.raises(ValueError, match=advice):
        ServiceEntry.model_validate(entry)
