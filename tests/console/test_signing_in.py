"""Signing in and out, behind a proxy that speaks TLS and passes the `Host` header on."""

import asyncio
import ssl
import threading
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from playwright.sync_api import expect

from tests.console.shop import PATIENCE_MS, PROXY, TOKEN


def self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={PROXY}")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + builder.sign(key, hashes.SHA256()).public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.fixture
def proxy_port(shop, tmp_path):
    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        answers, questions = await asyncio.open_connection("127.0.0.1", urlsplit(shop.url).port)
        await asyncio.gather(pipe(reader, questions), pipe(answers, writer))

    async def serve():
        tls = self_signed(tmp_path / "proxy.pem")
        server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls)
        port.set_result(server.sockets[0].getsockname()[1])
        await asyncio.wrap_future(over)
        server.close()

    port, over = Future(), Future()
    thread = threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)
    thread.start()
    yield port.result(30)
    over.set_result(None)
    thread.join()


def test_signing_in_acting_and_signing_out_behind_a_proxy(shop, proxy_port):
    shop.deployment.start("ship", "proxied", delay="1h", customer="proxied")
    with shop.browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        refused = page.goto(f"https://other.localhost:{proxy_port}")
        assert refused.status == 403 and "--allow-host" in refused.text()

        page.goto(f"https://{PROXY}:{proxy_port}/#/run?workflow=ship&start_id=proxied")
        page.get_by_label("The console's token").fill(TOKEN)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("button", name="Cancel").click()
        page.get_by_role("button", name="Cancel start").click()
        assert shop.deployment.wait_for("receipts", start_id="proxied", status="cancelled")
        [cookie] = context.cookies()
        assert (cookie["secure"], cookie["httpOnly"], cookie["domain"]) == (True, True, PROXY)

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("The console's token")).to_be_visible(timeout=PATIENCE_MS)
        assert context.cookies() == [] and "proxied" not in page.locator("body").inner_text()
        assert page.evaluate("fetch('api/app').then((response) => response.status)") == 401
