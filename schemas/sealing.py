"""Authenticated encryption of JSON text, which stays JSON text: `{"$sealed":"<base64>"}`.

    version (1 byte) | key id (4) | salt (16) | nonce (12) | AES-256-GCM ciphertext and tag

Random 96-bit nonces are safe for only 2**32 messages under one key. So each message has a key of
its own, the HMAC-SHA-256 of its salt, which leaves no such limit on a configured key.
"""

import hmac
import os
from base64 import b64decode, b64encode
from collections.abc import Sequence

from tidegate.schemas.errors import ConfigError, InvalidInput, TidegateError

_OPENING = b'{"$sealed":"'
_CLOSING = b'"}'
_VERSION = 1
_KEY_BYTES = 32
# Where each part ends.
_ID, _SALT, _NONCE = 5, 21, 33
_TAG_BYTES = 16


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


def is_sealed(json: bytes) -> bool:
    return json.startswith(_OPENING)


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

    def seal(self, json: bytes) -> bytes:
        if not self._keys:
            raise ConfigError(
                "there is no encryption key; set App(encryption_keys=) or TIDEGATE_ENCRYPTION_KEYS"
            )
        key_id, key = next(iter(self._keys.items()))
        head = bytes([_VERSION]) + key_id + os.urandom(_NONCE - _ID)
        cipher = self._cipher(hmac.digest(key, head[:_SALT], "sha256"))
        return _OPENING + b64encode(head + cipher.encrypt(head[_SALT:], json, None)) + _CLOSING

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


def _unwrap(json: bytes) -> bytes:
    try:
        data = b64decode(json[len(_OPENING) :].removesuffix(_CLOSING), validate=True)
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
