"""librdkafka's TLS and SASL properties, as the credentials that Faust takes."""

import os
import ssl
import tempfile
from importlib.util import find_spec
from pathlib import Path

from faust import auth
from faust.types.auth import CredentialsT

from tidegate.edge.oauth import Properties, TokenProvider
from tidegate.schemas.errors import ConfigError

_WITH_PASSWORD = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")


def credentials(properties: Properties) -> CredentialsT | None:
    protocol = str(properties.get("security.protocol", "plaintext")).upper()
    context = ssl_context(properties) if protocol.endswith("SSL") else None
    if not protocol.startswith("SASL"):
        return auth.SSLCredentials(context) if context else None
    named = properties.get("sasl.mechanism") or properties.get("sasl.mechanisms") or "GSSAPI"
    mechanism = str(named).upper()
    if mechanism in _WITH_PASSWORD:
        return auth.SASLCredentials(
            username=_needed(properties, "sasl.username"),
            password=_needed(properties, "sasl.password"),
            mechanism=mechanism,
            ssl_context=context,
        )
    if mechanism == "OAUTHBEARER":
        issuer = {
            name.replace("https.", "ssl."): value
            for name, value in properties.items()
            if name.startswith("https.ca.")
        }
        tokens = TokenProvider(properties, ssl_context(issuer))
        return auth.OAuthCredentials(oauth_cb=tokens, ssl_context=context)
    if mechanism != "GSSAPI":
        raise ConfigError(
            f"sasl.mechanism {mechanism} is not known; "
            f"use {', '.join(_WITH_PASSWORD)}, OAUTHBEARER or GSSAPI"
        )
    if find_spec("gssapi") is None:
        raise ConfigError("sasl.mechanism GSSAPI needs the package gssapi here; install it")
    service = properties.get("sasl.kerberos.service.name", "kafka")
    return auth.GSSAPICredentials(kerberos_service_name=service, ssl_context=context)


def ssl_context(properties: Properties) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    verify = str(properties.get("enable.ssl.certificate.verification", True)).lower()
    if str(properties.get("ssl.endpoint.identification.algorithm", "https")).lower() == "none":
        context.check_hostname = False
    if verify in ("false", "f", "0"):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    for load, names in (
        (_trust, "ssl.ca.*, ssl.crl.location and ssl.cipher.suites"),
        (_identify, "ssl.certificate.*, ssl.key.* and ssl.keystore.*"),
    ):
        try:
            load(context, properties)
        except (OSError, ValueError) as error:
            raise ConfigError(f"TLS cannot be set up: {error}; check {names}") from None
    return context


def _trust(context: ssl.SSLContext, properties: Properties) -> None:
    location = properties.get("ssl.ca.location", "probe")
    if pem := properties.get("ssl.ca.pem"):
        context.load_verify_locations(cadata=pem)
    if location != "probe":
        context.load_verify_locations(
            **{"capath" if os.path.isdir(location) else "cafile": location}
        )
    elif not pem:
        context.load_default_certs()
    if revoked := properties.get("ssl.crl.location"):
        context.load_verify_locations(revoked)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    if ciphers := properties.get("ssl.cipher.suites"):
        context.set_ciphers(ciphers)


def _identify(context: ssl.SSLContext, properties: Properties) -> None:
    password = properties.get("ssl.key.password", "")  # with None, OpenSSL would prompt
    pem = _pem(properties, "ssl.key") + _pem(properties, "ssl.certificate")
    if location := properties.get("ssl.keystore.location"):
        password = os.urandom(16).hex()
        pem = _from_pkcs12(location, properties.get("ssl.keystore.password", ""), password)
    if pem:
        # Python loads a key from a file only. This one is private to the user, and gone at once.
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(pem)
            context.load_cert_chain(file.name, password=password)


def _pem(properties: Properties, name: str) -> bytes:
    if text := properties.get(f"{name}.pem"):
        return f"{text}\n".encode()
    if location := properties.get(f"{name}.location"):
        return Path(location).read_bytes() + b"\n"
    return b""


def _from_pkcs12(location: str, password: str, new_password: str) -> bytes:
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.serialization.pkcs12 import load_key_and_certificates

    key, own, others = load_key_and_certificates(Path(location).read_bytes(), password.encode())
    if key is None or own is None:
        raise ValueError("the key store holds no key with its certificate")
    locked = forms.BestAvailableEncryption(new_password.encode())
    private = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, locked)
    return private + b"".join(each.public_bytes(forms.Encoding.PEM) for each in (own, *others))


def _needed(properties: Properties, name: str) -> str:
    if not properties.get(name):
        raise ConfigError(f"this SASL mechanism needs {name}; add it to --kafka-config")
    return str(properties[name])
