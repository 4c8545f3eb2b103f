"""Sources and the console ask an issuer for a token just as librdkafka does."""

import asyncio
import json
import queue
import threading
import time
from base64 import urlsafe_b64decode
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

import pytest
from confluent_kafka import Producer
from joserfc import jwk, jwt

from tidegate.edge.credentials import credentials
from tidegate.schemas.errors import ConfigError

OAUTH = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER"}
BEARER = {"grant.type": "urn:ietf:params:oauth:grant-type:jwt-bearer"}
RSA = jwk.RSAKey.generate_key(2048)
TOKEN = jwt.encode({"alg": "RS256"}, {"sub": "me", "exp": int(time.time()) + 86_400}, RSA)


class Issuer(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()))
        headers = [self.headers[name] for name in ("Authorization", "Metadata")]
        self.server.asked.put((self.command, self.path, headers, form))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": TOKEN, "id_token": TOKEN}).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


def asked_by_both(own, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Issuer) as issuer:
        issuer.asked = queue.Queue()
        threading.Thread(target=issuer.serve_forever, args=[0.01], daemon=True).start()
        own = {**own, "method": "oidc", "extensions": "cluster=a,pool=b"}
        own["token.endpoint.url"] = f"http://127.0.0.1:{issuer.server_port}/token"
        properties = OAUTH | {f"sasl.oauthbearer.{name}": str(it) for name, it in own.items()}
        provider = credentials(properties).oauth_cb
        assert asyncio.run(provider.token()) == TOKEN
        assert provider.extensions() == {"cluster": "a", "pool": "b"}
        theirs = Producer({**properties, "log_level": 0})
        asked = issuer.asked.get(timeout=30), issuer.asked.get(timeout=30)
        del theirs
        issuer.shutdown()
    return asked


@pytest.mark.parametrize(
    "own",
    [
        {"client.id": "me", "client.secret": "secret", "scope": "kafka"},
        {"client.credentials.client.id": "me", "client.credentials.client.secret": "secret"},
        {"metadata.authentication.type": "azure_imds", "config": "query=api-version=1&resource=r"},
    ],
)
def test_a_client_secret_or_a_managed_identity(own, monkeypatch):
    ours, theirs = asked_by_both(own, monkeypatch)
    assert ours == theirs


def test_an_assertion_from_a_file(tmp_path, monkeypatch):
    (tmp_path / "assertion").write_text(TOKEN)
    own = {**BEARER, "assertion.file": tmp_path / "assertion", "scope": "kafka"}
    ours, theirs = asked_by_both(own, monkeypatch)
    assert ours == theirs


def test_an_assertion_that_is_signed_here(tmp_path, monkeypatch):
    (tmp_path / "key").write_bytes(RSA.as_pem(private=True, password="open sesame"))
    template = {"header": {"kid": "first"}, "payload": {"sub": "old", "team": "a"}}
    (tmp_path / "template").write_text(json.dumps(template))
    own = {
        "private.key.file": tmp_path / "key",
        "private.key.passphrase": "open sesame",
        "jwt.template.file": tmp_path / "template",
        "claim.sub": "me",
        "claim.aud": "issuer",
        "claim.exp.seconds": 77,
        "claim.jti.include": "true",
    }

    def meaning(request):
        token = jwt.decode(request[3].pop("assertion"), RSA)
        issued = token.claims.pop("iat")
        times = [token.claims.pop(name) - issued for name in ("nbf", "exp")]
        return request, token.header, times, bool(token.claims.pop("jti")), token.claims

    asked = asked_by_both(BEARER | {f"assertion.{k}": v for k, v in own.items()}, monkeypatch)
    assert meaning(asked[0]) == meaning(asked[1])


def test_a_callback_is_given_its_config_and_may_give_extensions():
    def oauth_cb(config):
        return f"for {config}", time.time() + 60, "me", {"pool": "b"}

    properties = {**OAUTH, "oauth_cb": oauth_cb, "sasl.oauthbearer.config": "region=north"}
    provider = credentials(properties).oauth_cb
    assert asyncio.run(provider.token()) == "for region=north"
    assert provider.extensions() == {"pool": "b"}


def test_an_unsecured_token_names_its_principal():
    config = {"sasl.oauthbearer.config": "principal=me scope=a,b extension_pool=b"}
    provider = credentials({**OAUTH, "enable.sasl.oauthbearer.unsecure.jwt": "true", **config})
    _, claims, signature = asyncio.run(provider.oauth_cb.token()).split(".")
    found = json.loads(urlsafe_b64decode(claims + "=="))
    assert (found["sub"], found["scope"], signature) == ("me", ["a", "b"], "")
    assert provider.oauth_cb.extensions() == {"pool": "b"}


@pytest.mark.parametrize("own", [{}, {"sasl.oauthbearer.metadata.authentication.type": "aws_iam"}])
def test_any_other_login_is_pointed_to_a_callback(own):
    with pytest.raises(ConfigError, match=r"oauth_cb in App\(kafka_config=\)"):
        credentials(OAUTH | own)
