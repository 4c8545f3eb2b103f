import json
from base64 import b64decode, b64encode, urlsafe_b64encode

import pytest

from tidegate.schemas.errors import ConfigError, InvalidInput
from tidegate.schemas.sealing import MissingKey, Sealer, is_sealed, new_key

TEXT = b'{"card": "4111"}'
ZEROS = b64encode(bytes(32)).decode()


def test_sealed_text_is_json_that_differs_each_time_and_opens():
    sealer = Sealer([new_key()])
    sealed = sealer.seal(TEXT)
    assert is_sealed(sealed) and sealed != sealer.seal(TEXT)
    assert TEXT not in b64decode(json.loads(sealed)["$sealed"])
    assert sealer.open(sealed) == TEXT


def test_what_an_earlier_release_sealed_still_opens():
    stored = b'{"$sealed":"AZv418CGtieamdl0GrSDICS48qTlwepl4wVdD44ccSQ6Ypzlj78wAeIuumAk9bQfhqhC"}'
    assert Sealer([ZEROS]).open(stored) == b"42"


def test_the_first_key_seals_and_every_key_opens():
    old, new = new_key(), new_key()
    both = Sealer([new, old])
    assert both.open(Sealer([old]).seal(TEXT)) == TEXT
    assert Sealer([new]).open(both.seal(TEXT)) == TEXT
    with pytest.raises(MissingKey, match=both.key_ids[0]):
        Sealer([old]).open(both.seal(TEXT))


def test_any_changed_or_missing_byte_is_noticed():
    sealer = Sealer([new_key()])
    data = b64decode(json.loads(sealer.seal(TEXT))["$sealed"])
    for at in range(len(data)):
        for changed in (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], data[:at]):
            with pytest.raises((InvalidInput, MissingKey)):
                sealer.open(b'{"$sealed":"%b"}' % b64encode(changed))
    with pytest.raises(InvalidInput, match="damaged"):
        sealer.open(b'{"$sealed":"\xff", "more": 1}')


def test_without_keys_only_plain_text_passes():
    sealer = Sealer([])
    assert not sealer and sealer.open(TEXT) == TEXT
    with pytest.raises(ConfigError, match="TIDEGATE_ENCRYPTION_KEYS"):
        sealer.seal(TEXT)
    with pytest.raises(MissingKey):
        sealer.open(Sealer([new_key()]).seal(TEXT))


def test_a_key_may_be_url_safe_unpadded_or_end_in_a_newline():
    key = b"\xfb\xff" * 16
    spellings = [b64encode(key) + b"\n", urlsafe_b64encode(key).rstrip(b"=")]
    assert len(Sealer([each.decode() for each in spellings]).key_ids) == 1


@pytest.mark.parametrize("key", ["hunter2", "é" * 43, b64encode(b"sixteen bytes ok").decode()])
def test_a_wrong_key_is_named_by_its_place_and_never_shown(key):
    with pytest.raises(ConfigError, match="key 2 is not") as refusal:
        Sealer([ZEROS, key])
    assert key not in str(refusal.value)
    assert ZEROS not in repr(Sealer([ZEROS]))
