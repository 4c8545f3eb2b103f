"""The console's guards, over HTTP on loopback."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from tidegate.console.access import Access
from tidegate.console.server import web_app
from tidegate.schemas.errors import ConfigError

TOKEN = "a-token-of-some-length"


def ask(path, headers=None, *, method="GET", access=None, **options):
    """The response, and whether the request reached the API."""
    reached = []

    async def handle(request):
        reached.append(request)
        return web.json_response({})

    async def scenario():
        app = web_app(access or Access(), "shop", [web.route("*", "/api/act", handle)])
        async with TestClient(TestServer(app, host="127.0.0.1")) as client:
            return await client.request(method, path, headers=headers, **options)

    return asyncio.run(scenario()), bool(reached)


@pytest.mark.parametrize("host", ["localhost:8288", "127.0.0.1:9000", "[::1]:8288", "LOCALHOST"])
def test_loopback_names_are_served_on_any_port(host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    response, reached = ask("/api/act", headers, method="POST", json={})
    assert (response.status, reached) == (200, True)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "other.example@localhost"},
        {"Host": "192.0.2.1:8288"},
        {"Host": "localhost:port"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Host": "localhost:8288", "Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ],
)
@pytest.mark.parametrize("method", ["GET", "POST", "OPTIONS"])
def test_other_hosts_and_origins_are_refused(headers, method):
    response, reached = ask("/api/act", headers, method=method, json={})
    assert (response.status, reached) == (403, False)
    assert "Access-Control-Allow-Origin" not in response.headers


def test_a_link_from_another_site_opens_the_page_but_a_frame_does_not():
    for destination, status in (("document", 200), ("iframe", 403)):
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}
        assert ask("/", headers)[0].status == status


def test_a_form_cannot_post():
    response, reached = ask("/api/act", method="POST", data={"op": "cancel"})
    assert (response.status, reached) == (415, False)


@pytest.mark.parametrize("path", ["/router/", "/table/", "/static/", "/static/..%2fserver.py"])
def test_it_serves_only_its_own_routes(path):
    assert ask(path)[0].status == 404


def test_the_page_may_load_only_its_own_files():
    policy = ask("/")[0].headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy and "*" not in policy and "http" not in policy


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({}, False),
        ({"Authorization": "Bearer wrong"}, False),
        ({"Authorization": "Bearer é"}, False),
        ({"Cookie": f"tidegate-shop={Access(token=TOKEN + '2').session}"}, False),
        ({"Authorization": f"Bearer {TOKEN}"}, True),
    ],
)
def test_with_a_token_the_api_needs_it(headers, allowed):
    response, reached = ask("/api/act", headers, access=Access(token=TOKEN))
    assert (response.status, reached) == (200 if allowed else 401, allowed)


def test_signing_in_gives_a_cookie_that_scripts_and_other_sites_cannot_use():
    access = Access(token=TOKEN)
    for body in ({"token": "wrong"}, {}, [], {"token": None}):
        response, _ = ask("/api/sign-in", method="POST", access=access, json=body)
        assert response.status == 401 and not response.cookies
    response, _ = ask("/api/sign-in", method="POST", access=access, json={"token": TOKEN})
    cookie = response.cookies["tidegate-shop"]
    assert cookie["httponly"] and cookie["samesite"] == "Strict" and TOKEN not in cookie.value
    assert ask("/api/act", {"Cookie": f"tidegate-shop={cookie.value}"}, access=access)[1]


@pytest.mark.parametrize(
    "options",
    [
        {"host": "0.0.0.0"},
        {"host": "::"},
        {"host": "ops.example"},
        {"allowed_hosts": ["ops.example"]},
    ],
)
def test_anywhere_but_loopback_needs_a_token(options):
    with pytest.raises(ConfigError, match="needs a token"):
        Access(**options)
    with pytest.raises(ConfigError, match="fewer than 16"):
        Access(**options, token="short")
    assert TOKEN not in repr(Access(**options, token=TOKEN))


@pytest.mark.parametrize("host", ["", "*", "https://ops.example/"])
def test_what_is_not_a_host_is_named(host):
    with pytest.raises(ConfigError, match="is not a host"):
        Access(host, token=TOKEN)


def test_on_every_address_it_knows_addresses_and_only_the_names_that_it_was_given():
    access = Access("0.0.0.0", token=TOKEN, allowed_hosts=["Ops.example:443"])
    assert access.knows_host("192.0.2.1:8288") and access.knows_host("ops.example")
    assert not access.knows_host("other.example")
