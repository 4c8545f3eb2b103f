"""`/metrics`, `/healthz` and `/readyz`, on their own threads, so that a busy role still answers."""

import socket
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from tidegate.schemas.errors import ConfigError

_TEXT = "text/plain; charset=utf-8"

Reasons = Callable[[], list[str]]


class Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int, problems: Reasons, unready: Reasons) -> None:
        self.checks = {"/healthz": problems, "/readyz": unready}
        self.registry = CollectorRegistry()
        ProcessCollector("tidegate", registry=self.registry)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, TypeError) as error:  # a TypeError, for a name that cannot be encoded
            raise ConfigError(
                f"cannot serve metrics on {host} port {port}: {error.args[-1]}; "
                "choose another --metrics-port or --metrics-host"
            ) from None
        threading.Thread(target=self.serve_forever, name="metrics", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a probe that gave up
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        status, kind, body = self._answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        if path == "/metrics":
            encode, kind = choose_encoder(self.headers.get("Accept", ""))
            return HTTPStatus.OK, kind, encode(self.server.registry)
        if path not in self.server.checks:
            return HTTPStatus.NOT_FOUND, _TEXT, b"try /metrics, /healthz or /readyz"
        if problems := self.server.checks[path]():
            return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, "\n".join(problems).encode()
        return HTTPStatus.OK, _TEXT, b"ok"

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and would drown the log."""
