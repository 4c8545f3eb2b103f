"""Where a dead letter came from is told by its fields, whatever its reason says."""

from types import SimpleNamespace

import pytest

from tidegate import App, InvalidInput
from tidegate.dead_letters.retrying import Retrier
from tidegate.schemas.codecs import Codec
from tidegate.schemas.records import DeadLetter


def retried(id, topic, reason):
    app = App("shop")
    app.external("pack", int)
    value = b'{"workflow":"pack","payload":1,"id":"a"}'
    letter = DeadLetter(id=id, topic=topic, partition=0, offset=7, value=value, reason=reason, at=1)
    return Retrier(app.catalog, SimpleNamespace(codec=Codec("shop"))).records_for(letter)


def test_a_start_is_retried_though_its_reason_reads_like_a_sources():
    [(_, record)] = retried("starts-0-7", "starts", "source 'x' was down")
    assert (record.workflow, record.id) == ("pack", "a")


@pytest.mark.parametrize(
    ("id", "topic", "words"),
    [
        ("commands-0-7", "commands", "internal topic"),
        ("starts:0:7:1a2b3c4d", "starts", "its source on starts is no longer declared"),
        ("commands:0:7:1a2b3c4d", "commands", "its source on commands is no longer declared"),
    ],
)
def test_a_sources_topic_is_told_from_tidegates_own_of_the_same_name(id, topic, words):
    with pytest.raises(InvalidInput, match=words):
        retried(id, topic, "any reason")
