"""OAUTHBEARER tokens for aiokafka, got as librdkafka gets them from the same properties."""

import asyncio
import json
import ssl
import time
import uuid
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from aiokafka.abc import AbstractTokenProvider

from tidegate.schemas.errors import ConfigError

Properties = Mapping[str, Any]
Token = tuple[str, Mapping[str, str]]  # with its SASL extensions

_PREFIX = "sasl.oauthbearer."
_JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_AZURE_ENDPOINT = "http://169.254.169.254/metadata/identity/oauth2/token"


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """A new token for each connection. `trusted` is for the issuer's certificate."""

    def __init__(self, properties: Properties, trusted: ssl.SSLContext) -> None:
        self._fetch = _way_to_a_token(properties, trusted)
        self._extensions: Mapping[str, str] = {}

    async def token(self) -> str:
        token, self._extensions = await asyncio.to_thread(self._fetch)
        return token

    def extensions(self) -> Mapping[str, str]:
        return self._extensions


def _way_to_a_token(properties: Properties, trusted: ssl.SSLContext) -> Callable[[], Token]:
    own = {
        name.removeprefix(_PREFIX).replace("client.credentials.", ""): str(value)
        for name, value in properties.items()
        if name.startswith(_PREFIX)
    }
    if callback := properties.get("oauth_cb"):
        return lambda: _from_callback(*callback(own.get("config")))
    if _is_true(properties.get("enable.sasl.oauthbearer.unsecure.jwt")):
        return lambda: _unsecured(_pairs(own.get("config", ""), " "))
    request, fields = _request(own)

    def fetch() -> Token:
        with urlopen(request(), timeout=10, context=trusted) as response:
            answer = json.load(response)
        token = next(filter(None, map(answer.get, fields)), None)
        if token is None:
            raise ValueError(f"the OAuth issuer's answer has no {fields[0]}")
        return token, _pairs(own.get("extensions", ""), ",")

    return fetch


def _from_callback(
    token: str, _expiry: float, _principal: str = "", extensions: Mapping[str, str] | None = None
) -> Token:
    return token, extensions or {}


def _request(own: dict[str, str]) -> tuple[Callable[[], Request], tuple[str, ...]]:
    """What to ask the issuer, and the fields of its answer that may hold the token."""
    metadata = own.get("metadata.authentication.type", "none").lower()
    if metadata == "azure_imds":
        url = own.get("token.endpoint.url", _AZURE_ENDPOINT)
        if query := _pairs(own.get("config", ""), ",").get("query"):
            url += ("&" if "?" in url else "?") + query
        return lambda: Request(url, headers={"Metadata": "true"}), ("access_token",)
    if metadata != "none":
        raise ConfigError(
            f"sources and the console cannot log in with {_PREFIX}metadata.authentication.type="
            f"{metadata}; give an oauth_cb in App(kafka_config=) instead"
        )
    url = _needed(own, "token.endpoint.url")
    scope = {"scope": own["scope"]} if own.get("scope") else {}
    if own.get("grant.type") == _JWT_BEARER:

        def asserting() -> Request:
            form = {"grant_type": _JWT_BEARER, "assertion": _assertion(own), **scope}
            return Request(url, urlencode(form).encode())

        return asserting, ("id_token", "access_token")
    request = Request(url, urlencode({"grant_type": "client_credentials", **scope}).encode())
    login = f"{_needed(own, 'client.id')}:{_needed(own, 'client.secret')}"
    request.add_unredirected_header("Authorization", f"Basic {b64encode(login.encode()).decode()}")
    return lambda: request, ("access_token",)


def _assertion(own: dict[str, str]) -> str:
    """Files are read each time, since a platform rotates them."""
    from joserfc import jwk, jwt

    if path := own.get("assertion.file"):
        return Path(path).read_text(encoding="utf-8").strip()
    template = {}
    if path := own.get("assertion.jwt.template.file"):
        template = json.loads(Path(path).read_bytes())
    now, algorithm = int(time.time()), own.get("assertion.algorithm", "RS256").upper()
    claims = template.get("payload", {}) | {
        "iat": now,
        "nbf": now - int(own.get("assertion.claim.nbf.seconds", 60)),
        "exp": now + int(own.get("assertion.claim.exp.seconds", 300)),
    }
    for name in ("sub", "iss", "aud"):
        if value := own.get(f"assertion.claim.{name}"):
            claims[name] = value
    if _is_true(own.get("assertion.claim.jti.include")):
        claims["jti"] = str(uuid.uuid4())
    pem = own.get("assertion.private.key.pem")
    pem = pem or Path(_needed(own, "assertion.private.key.file")).read_text(encoding="utf-8")
    kind = jwk.ECKey if algorithm == "ES256" else jwk.RSAKey
    key = kind.import_key(pem, password=own.get("assertion.private.key.passphrase"))
    return jwt.encode(template.get("header", {}) | {"alg": algorithm, "typ": "JWT"}, claims, key)


def _unsecured(config: dict[str, str]) -> Token:
    """For test clusters, which take a token that nobody has signed."""
    now = int(time.time())
    claims: dict[str, object] = {"iat": now, "exp": now + int(config.get("lifeSeconds", 3600))}
    claims[config.get("principalClaimName", "sub")] = config.get("principal")
    if scope := config.get("scope"):
        claims[config.get("scopeClaimName", "scope")] = scope.split(",")
    parts = (urlsafe_b64encode(json.dumps(each).encode()) for each in ({"alg": "none"}, claims))
    extensions = {
        name.removeprefix("extension_"): value
        for name, value in config.items()
        if name.startswith("extension_")
    }
    return "".join(f"{part.decode().rstrip('=')}." for part in parts), extensions


def _pairs(text: str, separator: str) -> dict[str, str]:
    return dict(each.strip().split("=", 1) for each in text.split(separator) if "=" in each)


def _is_true(value: object) -> bool:
    return str(value).lower() in ("true", "t", "1")


def _needed(own: dict[str, str], name: str) -> str:
    if not own.get(name):
        raise ConfigError(
            f"this OAuth login needs {_PREFIX}{name}; add it to --kafka-config, or give an "
            "oauth_cb in App(kafka_config=)"
        )
    return own[name]
