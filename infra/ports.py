"""Ports on loopback."""

import errno
import random
import socket

from tidegate.schemas.errors import ConfigError

LOOPBACK = "127.0.0.1"

# Below the range that kernels hand to outgoing connections, one of which could otherwise take
# the port while its server starts or restarts.
_QUIET_PORTS = range(15_000, 32_000)
_handed_out: set[int] = set()


def free_port() -> int:
    """A port that nothing listens on, and that this process has not been given before."""
    for port in random.SystemRandom().sample(_QUIET_PORTS, 500):
        if port not in _handed_out and _bind_error(port) is None:
            _handed_out.add(port)
            return port
    raise ConfigError(f"found no free port on {LOOPBACK}: name one with --port")


def require_free(port: int) -> None:
    if not 0 < port < 65_536:
        raise ConfigError(f"port {port} does not exist: choose one from 1 to 65535")
    error = _bind_error(port)
    if error is None:
        return
    if error.errno == errno.EADDRINUSE:
        raise ConfigError(
            f"port {port} is already in use: choose another, or, if Kafka is what listens there, "
            f"use it with --brokers {LOOPBACK}:{port}"
        )
    raise ConfigError(f"cannot listen on port {port}: {error.strerror}. Choose another port.")


def _bind_error(port: int) -> OSError | None:
    with socket.socket() as probe:
        # As Kafka does, so that a former broker's closing connections do not count.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError as error:
            return error
    return None
