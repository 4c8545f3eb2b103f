"""The HTTP side: the guards that every request passes, the page's files, and errors as JSON."""

import json
from collections.abc import Iterable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from tidegate.console.access import Access, same_origin
from tidegate.console.nodes import NoNode
from tidegate.schemas.errors import InvalidInput, TidegateError
from tidegate.schemas.seals import hidden

_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Server": "tidegate",
    "X-Content-Type-Options": "nosniff",
}
_SIGN_IN = "/api/sign-in"


def refusal(status: int, kind: str, message: str) -> web.Response:
    return web.json_response({"kind": kind, "error": hidden(message)}, status=status)


def web_app(access: Access, app_name: str, routes: Iterable[web.RouteDef]) -> web.Application:
    guard = _Guard(access, app_name)
    app = web.Application(middlewares=[guard.check, _explain], client_max_size=256 * 1024)
    app.on_response_prepare.append(_add_headers)
    app.add_routes([*routes, *_files(), web.post(_SIGN_IN, guard.sign_in)])
    app.router.add_get("/api/session", guard.session)
    app.router.add_post("/api/sign-out", guard.sign_out)
    app.router.add_get("/healthz", _healthz)
    return app


class _Guard:
    def __init__(self, access: Access, app_name: str) -> None:
        self._access = access
        self._cookie = f"tidegate-{app_name}"  # all of a host's ports share its cookies

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if not self._access.knows_host(host):
            message = "the console is not known by this host name; add it with --allow-host"
            return refusal(403, "host", message)
        if not _from_own_page(request, host):
            return refusal(403, "origin", "the console answers only its own page")
        # No other site's form can send JSON.
        if request.method == "POST" and request.content_type != "application/json":
            return refusal(415, "input", "send application/json")
        if self._signed_in(request) or request.path == _SIGN_IN:
            return await handler(request)
        if request.path.startswith("/api/"):
            response: web.StreamResponse = refusal(401, "token", "the console needs its token")
        elif request.path == "/":  # it holds no data, and asks for the token
            response = await handler(request)
            response.set_status(401)
        else:
            return await handler(request)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    async def sign_in(self, request: web.Request) -> web.Response:
        if not self._access.accepts(_bearer(request) or await _token_in(request)):
            return refusal(401, "token", "that is not the console's token")
        response = web.json_response({})
        secure = request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(
            self._cookie, self._access.session, httponly=True, samesite="Strict", secure=secure
        )
        return response

    async def session(self, request: web.Request) -> web.Response:
        has_cookie = self._access.token is not None and self._cookie in request.cookies
        return web.json_response({"can_sign_out": has_cookie})

    async def sign_out(self, _request: web.Request) -> web.Response:
        response = web.json_response({})
        response.del_cookie(self._cookie)
        return response

    def _signed_in(self, request: web.Request) -> bool:
        cookie = request.cookies.get(self._cookie, "")
        return self._access.accepts(_bearer(request)) or self._access.accepts_session(cookie)


def _bearer(request: web.Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else ""


async def _token_in(request: web.Request) -> str:
    try:
        return str(json.loads(await request.read())["token"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""


def _from_own_page(request: web.Request, host: str) -> bool:
    if (origin := request.headers.get("Origin")) is not None and not same_origin(origin, host):
        return False
    site = request.headers.get("Sec-Fetch-Site", "none")
    followed_link = request.path == "/" and request.headers.get("Sec-Fetch-Dest") == "document"
    return site in ("same-origin", "none") or followed_link


@web.middleware
async def _explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InvalidInput as error:
        return refusal(400, "input", str(error))
    except NoNode as error:
        return refusal(503, "node", str(error))
    except TidegateError as error:
        return refusal(503, "kafka", str(error))


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _healthz(_request: web.Request) -> web.Response:
    return web.Response(text="ok")


def _files() -> Iterable[web.RouteDef]:
    """A route for each, so that no request's path ever reaches the file system."""
    for path in _STATIC.rglob("*"):
        if path.suffix in _TYPES:
            name = path.relative_to(_STATIC).as_posix()
            yield web.get("/" if name == "index.html" else f"/static/{name}", _sender(path))


def _sender(path: Path) -> Handler:
    body, kind = path.read_bytes(), _TYPES[path.suffix]

    async def send(_request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8")

    return send
