"""Who may use the console: by which host name, from which page, and with which token."""

import hmac
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tidegate.schemas.errors import ConfigError

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8288
_SHORTEST_TOKEN = 16
_MAKE_ONE = "make one with `openssl rand -hex 24`"


@dataclass(frozen=True)
class Access:
    """Port 0 is any free one. `allowed_hosts` are further names that browsers know it by."""

    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    token: str | None = field(default=None, repr=False)
    allowed_hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in (self.host, *self.allowed_hosts):
            if _host_name(name) is None or "*" in name:
                raise ConfigError(
                    f"{name!r} is not a host; give one name or address, such as ops.example.com"
                )
            if self.token is None and not _is_loopback(_host_name(name) or ""):
                raise ConfigError(
                    f"the console can cancel runs, so it needs a token to be reached at {name}; "
                    f"set TIDEGATE_TOKEN or --token ({_MAKE_ONE})"
                )
        if self.token is not None and len(self.token) < _SHORTEST_TOKEN:
            raise ConfigError(
                f"the console's token has fewer than {_SHORTEST_TOKEN} characters; {_MAKE_ONE}"
            )

    def url(self, port: int) -> str:
        host = DEFAULT_HOST if self._everywhere else self.host
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def knows_host(self, header: str) -> bool:
        """Another site can point its own name at this machine, but it cannot be an address.

        The port does not count, so that a tunnel can use another.
        """
        if (name := _host_name(header)) is None:
            return False
        if _is_loopback(name) or (self._everywhere and _address(name) is not None):
            return True
        return any(name == _host_name(each) for each in (self.host, *self.allowed_hosts))

    def accepts(self, token: str) -> bool:
        return self.token is None or _same(token, self.token)

    @property
    def session(self) -> str:
        """The cookie's value. It holds for every console that has this token."""
        return hmac.digest(_bytes(self.token or ""), b"console session", "sha256").hex()

    def accepts_session(self, cookie: str) -> bool:
        return _same(cookie, self.session)

    @property
    def _everywhere(self) -> bool:
        address = _address(self.host)
        return address is not None and address.is_unspecified


def same_origin(origin: str, host: str) -> bool:
    """Either scheme will do, because a proxy in front may speak TLS."""
    return origin.lower() in (f"http://{host.lower()}", f"https://{host.lower()}")


def _host_name(text: str) -> str | None:
    if (address := _address(text)) is not None:
        return str(address)
    try:
        parts = urlsplit(f"//{text}")
        parts.port  # noqa: B018 (raises if it is no number)
    except ValueError:
        return None
    return parts.hostname if parts.netloc == text and "@" not in text else None


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return name == "localhost" if address is None else address.is_loopback


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(_bytes(given), _bytes(wanted))
