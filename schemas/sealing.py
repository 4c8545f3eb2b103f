"""Authenticated encryption of JSON text, which stays JSON text: `{"$sealed":"<base64>"}`.

    version (1 byte) | key id (4) | salt (16) | nonce (12) | AES-256-GCM ciphertext and tag

Random 96-bit nonces are safe for only 2**32 messages under one key. So each message has a key of
its own, the HMAC-SHA-256 of its salt, which leaves no such limit on a configured key.

What is made from a *secret* value is sealed too. A *provisional* seal only guards a value on its
way, while it is not known whether an encrypted run will take it. Its salt begins with a fixed mark,
which cannot be forged since the message's key depends on it, and which a reader may ignore.
"""

import hmac
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Sequence

import msgspec

from tidegate.schemas.errors import ConfigError, InvalidInput, TidegateError
from tidegate.schemas.limits import cut
from tidegate.schemas.seals import CLOSING, MESSAGE, MESSAGE_BYTES, OPENING, is_sealed

_VERSION = 1
_KEY_BYTES = 32
# Where each part ends.
_ID, _SALT, _NONCE = 5, 21, 33
_TAG_BYTES = 16
_PROVISIONAL = b"maybe?"


class MissingKey(TidegateError):
    """Data was sealed with a key that this process was not given."""

    def __init__(self, key_id: str) -> None:
        super().__init__(key_id)
        self.key_id = key_id

    def __str__(self) -> str:
        return (
            f"the data is encrypted with key {self.key_id}, which this process does not have; "
            "add it to App(encryption_keys=) or TIDEGATE_ENCRYPTION_KEYS"
        )


def new_key() -> str:
    return b64encode(os.urandom(_KEY_BYTES)).decode()


def is_secret(json: bytes) -> bool:
    """Whether it is sealed, and not just provisionally."""
    if not is_sealed(json):
        return False
    try:
        head = b64decode(json[len(OPENING) : len(OPENING) + 16], validate=True)
    except ValueError:
        return True
    return not head.startswith(_PROVISIONAL, _ID)


class Sealer:
    """The first key seals, and all of them open."""

    def __init__(self, keys: Sequence[str]) -> None:
        if isinstance(keys, str | bytes):
            raise ConfigError("encryption keys must be a list, even of one key")
        secrets = [_decode_key(key, number) for number, key in enumerate(keys, 1)]
        self._keys = {hmac.digest(each, b"key id", "sha256")[: _ID - 1]: each for each in secrets}
        if self._keys:
            from cryptography.exceptions import InvalidTag
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM

            self._cipher, self._forged = AESGCM, InvalidTag

    def __bool__(self) -> bool:
        return bool(self._keys)

    def __repr__(self) -> str:
        return f"<Sealer with keys {self.key_ids}>"

    @property
    def key_ids(self) -> list[str]:
        """Safe to show: an id tells nothing about its key."""
        return [each.hex() for each in self._keys]

    def seal(self, json: bytes, *, provisional: bool = False) -> bytes:
        if not self._keys:
            raise ConfigError(
                "there is no encryption key; set App(encryption_keys=) or TIDEGATE_ENCRYPTION_KEYS"
            )
        key_id, key = next(iter(self._keys.items()))
        head = bytes([_VERSION]) + key_id + (_PROVISIONAL if provisional else b"")
        head += os.urandom(_NONCE - len(head))
        cipher = self._cipher(hmac.digest(key, head[:_SALT], "sha256"))
        return OPENING + b64encode(head + cipher.encrypt(head[_SALT:], json, None)) + CLOSING

    def open(self, json: bytes) -> bytes:
        """The plain text. Text that is not sealed is returned as it is."""
        if not is_sealed(json):
            return json
        data = _unwrap(json)
        key = self._keys.get(data[1:_ID])
        if key is None:
            raise MissingKey(data[1:_ID].hex())
        cipher = self._cipher(hmac.digest(key, data[:_SALT], "sha256"))
        try:
            return cipher.decrypt(data[_SALT:_NONCE], data[_NONCE:], None)
        except self._forged:
            raise InvalidInput("encrypted data was changed: it does not authenticate") from None

    def seal_message(self, text: str) -> str:
        """An error's message or a reason. It is cut first, and `cut` leaves the result whole."""
        text = cut(text)
        while (excess := len(json := msgspec.json.encode(text)) - MESSAGE_BYTES) > 0:
            text = text[: -max(1, excess // 6)]  # no character takes more than six bytes
        return text and self.seal(json).decode()

    def open_message(self, text: str) -> str:
        """The text, with each sealed message in it opened if these keys can open it."""
        return MESSAGE.sub(self._opened, text) if self._keys else text

    def _opened(self, found: re.Match[str]) -> str:
        try:
            return msgspec.json.decode(self.open(found[0].encode()), type=str)
        except (MissingKey, InvalidInput, msgspec.DecodeError, UnicodeError):
            return found[0]


def _unwrap(json: bytes) -> bytes:
    try:
        data = b64decode(json[len(OPENING) :].removesuffix(CLOSING), validate=True)
    except ValueError:
        data = b""
    if len(data) < _NONCE + _TAG_BYTES:
        raise InvalidInput("encrypted data is damaged: it is not what Tidegate writes")
    if data[0] != _VERSION:
        raise InvalidInput(f"encrypted data is damaged, or has a newer format ({data[0]})")
    return data


def _decode_key(key: object, number: int) -> bytes:
    secret = b""
    if isinstance(key, str):
        text = key.strip().rstrip("=").replace("-", "+").replace("_", "/")
        try:
            secret = b64decode(text + "=", validate=True)
        except ValueError:
            secret = b""
    if len(secret) != _KEY_BYTES:
        raise ConfigError(
            f"encryption key {number} is not the base64 of {_KEY_BYTES} bytes; "
            "make one with `openssl rand -base64 32`"
        )
    return secret
