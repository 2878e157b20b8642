import pytest

from yurt.api.http.routing import ANY_METHOD, Router, RouteTable


@pytest.fixture
def router():
    routes, router = RouteTable(), Router()
    for add, template in [
        (routes.get, "/"),
        (routes.get, "/v1/jobs"),
        (routes.write, "/v1/jobs"),
        (routes.get, "/v1/job/{id}"),
        (routes.get, "/v1/job/{id:.+}/summary"),
        (routes.get, "/v1/job/{id:.+}"),
        (routes.delete, "/v1/job/{id:.+}"),
        (routes.write, "/v1/node/{id}/{action:drain|purge}"),
        (routes.write, "/v1/node/pool/{id}"),
    ]:
        add(template)(None)
    routes.add("/v1/sim/{rest:.*}", ANY_METHOD)(None)
    router.extend(routes)
    return router


@pytest.mark.parametrize(
    ("asked", "name", "params"),
    [
        ("GET /", "/", {}),
        ("HEAD /v1/jobs", "/v1/jobs", {}),
        ("POST /v1/jobs", "/v1/jobs", {}),
        ("GET /v1/job/summary", "/v1/job/{id}", {"id": "summary"}),
        ("GET /v1/job/a/b/summary", "/v1/job/{id}/summary", {"id": "a/b"}),
        ("GET /v1/job/a%2Fsummary", "/v1/job/{id}", {"id": "a/summary"}),
        ("GET /v1/job/a%252F", "/v1/job/{id}", {"id": "a%2F"}),
        ("DELETE /v1/job/a/summary", "/v1/job/{id}", {"id": "a/summary"}),
        ("GET /v1/job/" + "long/" * 99, "/v1/job/{id}", {"id": "long/" * 99}),
        ("PUT /v1/node/n/purge", "/v1/node/{id}/{action}", {"id": "n", "action": "purge"}),
        ("PUT /v1/node/pool/drain", "/v1/node/pool/{id}", {"id": "drain"}),
        ("PATCH /v1/sim/", "/v1/sim/{rest}", {"rest": ""}),
    ],
)
def test_a_path_finds_its_route(router, asked, name, params):
    route, found = router.find(*asked.split())
    assert (route.name, found) == (name, params)


@pytest.mark.parametrize(
    "path", ["", "*", "/v1", "/v1/jobs/", "/v1/jobsx", "//v1/jobs", "/v1/job/", "/v1/node/n/drains"]
)
def test_a_near_miss_finds_nothing(router, path):
    assert router.methods_for(path) == []


def test_a_path_knows_its_methods(router):
    assert router.find("PUT", "/v1/job/a") == (None, {})
    assert router.methods_for("/v1/job/a") == ["DELETE", "GET", "HEAD"]
