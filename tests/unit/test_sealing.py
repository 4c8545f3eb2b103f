import json
from base64 import b64decode, b64encode, urlsafe_b64encode

import pytest

from tidegate.schemas.errors import ConfigError, InvalidInput
from tidegate.schemas.limits import MESSAGE_CHARACTERS, cut
from tidegate.schemas.sealing import MissingKey, Sealer, is_secret, new_key
from tidegate.schemas.seals import MESSAGE_LENGTH, hidden, is_sealed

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


def test_a_provisional_seal_opens_like_any_other_and_is_no_secret():
    sealer = Sealer([new_key()])
    provisional = sealer.seal(TEXT, provisional=True)
    assert is_sealed(provisional) and sealer.open(provisional) == TEXT
    assert is_secret(sealer.seal(TEXT)) and not is_secret(provisional) and not is_secret(TEXT)


def test_a_secret_cannot_be_made_provisional_without_the_key():
    sealer = Sealer([new_key()])
    secret, mark = (
        b64decode(json.loads(sealer.seal(TEXT, provisional=each))["$sealed"])
        for each in (False, True)
    )
    forged = b'{"$sealed":"%b"}' % b64encode(mark[:11] + secret[11:])
    assert not is_secret(forged)
    with pytest.raises(InvalidInput, match="does not authenticate"):
        sealer.open(forged)


@pytest.mark.parametrize("character", ["a", '"', "語", "😀", "\x00", "\ud800"])
@pytest.mark.parametrize("before", [0, 20, MESSAGE_CHARACTERS - 1])
def test_no_cut_keeps_a_sealed_message_from_opening(character, before):
    sealer = Sealer([new_key()])
    sealed = sealer.seal_message(character * 5000)
    assert len(sealed) <= MESSAGE_LENGTH
    text = sealer.open_message(cut(cut("-" * before + sealed + "-" * 5000)))
    assert text.startswith("-" * before + cut(character) * 500) and "$sealed" not in text


def test_what_only_looks_like_a_sealed_message_is_cut_all_the_same():
    assert len(cut('{"$sealed":"' + "A" * 100_000 + '"}')) == MESSAGE_CHARACTERS


def test_a_message_that_cannot_be_opened_is_left_as_it_is():
    text = f"refused: {Sealer([new_key()]).seal_message('no')}"
    assert Sealer([new_key()]).open_message(text) == Sealer([]).open_message(text) == text
    assert hidden(text) == "refused: (encrypted)"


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
