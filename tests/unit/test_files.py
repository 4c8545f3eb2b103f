import io
import json
import os
import sys
import tracemalloc

import pytest

from tidegate.files.json_lines import read_json_lines
from tidegate.files.properties import read_properties
from tidegate.files.text import UnreadableFile

VALUES = [{"doc": "é \u2028 }{ 😀", "tags": [{"n": 1}]}, {"doc": 'a "[" b', "tags": []}]
A, B = (json.dumps(value, ensure_ascii=False) for value in VALUES)
ENCODINGS = [("", "utf-8"), *(("\ufeff", each) for each in ("utf-8", "utf-16-le", "utf-16-be"))]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "saved"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(("mark", "encoding"), ENCODINGS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_change_nothing(saved, mark, encoding, newline):
    lines = saved(newline.join([mark + A, "", " \t", B]).encode(encoding))
    assert list(read_json_lines(lines)) == [(1, VALUES[0]), (4, VALUES[1])]
    settings = saved(newline.join([mark + "acks = all ", "", "sasl.password=é"]).encode(encoding))
    assert read_properties(settings) == {"acks": "all", "sasl.password": "é"}


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (f"[{A},{B}]", [1, 1]),
        (f"\n[\n{A},\n\n{B}\n]\n", [3, 5]),
        (f"[ {A}\n, {B}\n]", [1, 2]),
        (json.dumps(VALUES, indent=2), [2, 10]),
        ("\n".join(json.dumps(value, indent=2) for value in VALUES), [1, 9]),
        ("\n".join(json.dumps(value, indent=0) for value in VALUES), [1, 9]),
        (f"{A}{B}", [1, 1]),
        (f"{A},\n{B},\n", [1, 2]),
        (f"\ufeff{A}\n\ufeff{B}\n\x1a", [1, 2]),
    ],
)
def test_other_layouts_give_the_same_values_and_their_lines(saved, text, lines):
    assert list(read_json_lines(saved(text))) == list(zip(lines, VALUES, strict=True))


@pytest.mark.parametrize("text", ["", "\ufeff", "\n \n", "[ ]"])
def test_an_empty_file_has_no_values(saved, text):
    assert list(read_json_lines(saved(text))) == []


def test_an_array_of_numbers_gives_each(saved):
    assert list(read_json_lines(saved("[1, 2,\n3]"))) == [(1, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_large_file_is_not_held_in_memory(saved, indent):
    path = saved((json.dumps({"doc": "x" * 1000}, indent=indent) + "\n") * 3000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_json_lines(path)) == 3000
        assert tracemalloc.get_traced_memory()[1] < 300_000
    finally:
        tracemalloc.stop()


def test_an_array_among_other_lines_is_one_value(saved):
    assert list(read_json_lines(saved("[1]\n[2]\n3\n"))) == [(1, [1]), (2, [2]), (3, 3)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f'{A}\n{{"doc": 1\n{B}\n', "line 2: .*cut short"),
        (f"[{A},\n{B}", "line 2: .*cut short"),
        (f"[{A}\n{B}]", "line 2: .*expecting ','"),
        (f"[{A},\n{B},]", "line 2: .*comma"),
        ("1,5", "line 1: .*extra data"),
        ('{}\n{"n": 1e999}', "line 2: .*not a finite number"),
        ('{}\n["\\ud800"]', "line 2: .*half characters"),
        ("{}".encode("utf-16-le"), "line 1: .*UTF-16 with no byte-order mark"),
        ("{}".encode("utf-32"), "line 1: .*UTF-32"),
        ('{\n"a": 1,\n"b": oops\n}', "line 3: not JSON at column 6"),
        (f"{A}\n# note\n", "line 2: .*no comments"),
        ("{'doc': 1}", "line 1: .*double quotes"),
        ('{"doc": 1,}', "line 1: .*comma"),
        ("2026-01-01", "line 1: .*extra data"),
        (f'{A}\n{{"n": NaN}}', "line 2: .*NaN"),
        ('{"a":' * 100_000, "line 1: .*nested too deeply"),
        ('{}\n{"doc": "é"}'.encode("cp1252"), "line 2: .*save the file as UTF-8"),
        ("{}\n{}".encode("utf-16")[:-1], "line 2: .*save the file as UTF-8"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_line_is_named_with_its_cause(saved, content, message):
    with pytest.raises(UnreadableFile, match=f"saved, {message}"):
        list(read_json_lines(saved(content)))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UnreadableFile, match="gone: cannot be read: No such file"):
        list(read_json_lines(tmp_path / "gone"))


def test_standard_input_is_read_as_it_comes_and_left_open(monkeypatch):
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        values = read_json_lines("-")
        pipe.write(b'{"n": 1}\n')
        assert next(values) == (1, {"n": 1})
        pipe.write(b"oops\n")
        pipe.close()
        with pytest.raises(UnreadableFile, match="standard input, line 2"):
            next(values)
        assert not stdin.closed


def test_a_stand_in_for_standard_input_is_read_too(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"{}")))
    assert list(read_json_lines("-")) == [(1, {})]


def test_properties_take_comments_separators_quotes_and_continuations(saved):
    text = (
        "[default]\n# a comment \\\n! another\n"
        "  bootstrap.servers = a\\:1,\\\n    b:2\n"
        "security.protocol: SASL_SSL  # production\n"
        "client.id old\n"
        'client.id="my app"\n'
    )
    assert read_properties(saved(text)) == {
        "bootstrap.servers": "a:1,b:2",
        "security.protocol": "SASL_SSL",
        "client.id": "my app",
    }


@pytest.mark.parametrize("secret", ["a=b:c", "a # b", 'a"b"', r"a\nb\\c"])
def test_a_secret_is_taken_as_it_stands(saved, secret):
    assert read_properties(saved(f"sasl.password={secret}\n")) == {"sasl.password": secret}


def test_a_file_that_java_saved_is_known_by_its_escapes(saved):
    text = "schema.registry.url=https\\://registry.test\\:8081\nsasl.password=YQ\\=\\=\n"
    assert read_properties(saved(text)) == {
        "schema.registry.url": "https://registry.test:8081",
        "sasl.password": "YQ==",
    }
    for written, meant in ((r"ada\:a\=", "ada:a="), (r"ada:a\:b", r"ada:a\:b")):
        found = read_properties(saved(f"basic.auth.user.info={written}"))
        assert found == {"basic.auth.user.info": meant}


def test_a_token_is_a_secret(saved):
    assert read_properties(saved("bearer.auth.token=a # b")) == {"bearer.auth.token": "a # b"}


def test_doubled_quotes_belong_to_a_secret(saved):
    assert read_properties(saved('sasl.password=""ab""')) == {"sasl.password": '"ab"'}


def test_a_java_clients_file_is_translated(saved):
    text = r"""
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
    username='ada' \
    password="p\\"; w\u00e9=";
ssl.truststore.type=PEM
ssl.truststore.location=/etc/ca.crt
ssl.keystore.location=/etc/client.pem
ssl.endpoint.identification.algorithm=
key.serializer=org.apache.kafka.common.serialization.StringSerializer
"""
    assert read_properties(saved(text)) == {
        "sasl.username": "ada",
        "sasl.password": 'p"; wé=',
        "ssl.ca.location": "/etc/ca.crt",
        "ssl.key.location": "/etc/client.pem",
        "ssl.certificate.location": "/etc/client.pem",
        "ssl.endpoint.identification.algorithm": "none",
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hunter2", "expected name=value"),
        ('sasl.password="hunter2"', "is in quotes"),
        ("hunter2==", "expected name=value"),
        ("sasl.password=hunter2\\\nsasl.username=ada", "swallow the next setting"),
        ('sasl.jaas.config=Krb5LoginModule required keyTab="hunter2";', "sasl.jaas.config"),
        ("ssl.truststore.location=a.jks\nssl.truststore.password=hunter2", "ssl.ca.location"),
        ("ssl.keystore.location=a.jks\nssl.keystore.password=hunter2", "PKCS12"),
        ("[consumer]\nsasl.password=hunter2", "every client"),
    ],
)
def test_a_bad_setting_is_named_by_line_without_its_secret(saved, line, message):
    with pytest.raises(UnreadableFile, match=f"line 2: .*{message}") as refused:
        read_properties(saved(f"acks=all\n{line}\n"))
    assert "hunter2" not in str(refused.value)
