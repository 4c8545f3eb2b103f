import asyncio
import ssl
from contextlib import suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.serialization import pkcs12

from tests.support.brokers import _write_certificates
from tidegate.edge.credentials import credentials, ssl_context
from tidegate.edge.reader import FaustReader
from tidegate.schemas.errors import ConfigError
from tidegate.topology.settings import Settings


@pytest.fixture
def files(tmp_path):
    ca, both = _write_certificates(tmp_path)
    key = forms.load_pem_private_key(both.read_bytes(), None)
    certificate = x509.load_pem_x509_certificate(both.read_bytes())
    locked = forms.BestAvailableEncryption(b"open sesame")
    contents = {
        "key": key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, locked),
        "certificate": certificate.public_bytes(forms.Encoding.PEM),
        "p12": pkcs12.serialize_key_and_certificates(b"me", key, certificate, None, locked),
    }
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    return {"ca": ca, "both": both} | {name: tmp_path / name for name in contents}


def shake_hands(files, properties, host="localhost"):
    """In memory. Returns the certificate that the client showed."""
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(files["both"])
    serving.load_verify_locations(files["ca"])
    serving.verify_mode = ssl.CERT_OPTIONAL
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = ssl_context(properties).wrap_bio(down, up, server_hostname=host)
    server = serving.wrap_bio(up, down, server_side=True)
    for side in (client, server) * 3:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return server.getpeercert()


def test_a_clients_certificate_may_come_as_files_text_or_a_key_store(files):
    common = {"ssl.ca.pem": files["ca"].read_text(), "ssl.key.password": "open sesame"}
    for identity in (
        {f"ssl.{part}.location": str(files[part]) for part in ("key", "certificate")},
        {f"ssl.{part}.pem": files[part].read_text() for part in ("key", "certificate")},
        {"ssl.keystore.location": str(files["p12"]), "ssl.keystore.password": "open sesame"},
    ):
        assert shake_hands(files, common | identity)["subject"]


def test_the_broker_is_verified_unless_the_properties_say_otherwise(files):
    trusting = {"ssl.ca.location": str(files["ca"])}
    for properties, host in (({}, "localhost"), (trusting, "other.test")):
        with pytest.raises(ssl.SSLCertVerificationError):
            shake_hands(files, properties, host)
    shake_hands(files, {**trusting, "ssl.endpoint.identification.algorithm": "none"}, "other.test")
    shake_hands(files, {"enable.ssl.certificate.verification": "false"})


def test_a_locked_key_is_refused_without_a_prompt(files):
    identity = {f"ssl.{part}.location": str(files[part]) for part in ("key", "certificate")}
    with pytest.raises(ConfigError, match=r"ssl\.key"):
        ssl_context(identity)


def test_a_session_timeout_that_is_meant_for_tidegate_reaches_faust():
    async def session_s(config):
        reader = FaustReader(Settings(kafka_config=config), ["orders"], None, "group")
        return reader._new_app().conf.broker_session_timeout

    assert asyncio.run(session_s({"session.timeout.ms": "45000"})) == 6
    assert asyncio.run(session_s({"tidegate.session.timeout.ms": "45000"})) == 45


def test_each_protocol_is_kept():
    login = {"sasl.mechanisms": "PLAIN", "sasl.username": "me", "sasl.password": "secret"}
    assert credentials(login) is None
    for protocol in ("ssl", "sasl_plaintext", "sasl_ssl"):
        assert (
            credentials({**login, "security.protocol": protocol}).protocol.name == protocol.upper()
        )
    with pytest.raises(ConfigError, match=r"needs sasl\.password"):
        credentials({**login, "security.protocol": "sasl_ssl", "sasl.password": ""})
