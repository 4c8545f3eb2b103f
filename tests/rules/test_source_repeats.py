"""What a source sends again is ignored, though its id has been forgotten meanwhile."""

import pytest

from tests.rules.rig import Rig
from tidegate import App, Concurrency
from tidegate.processors.tables import rows_of
from tidegate.schemas.keys import digest
from tidegate.schemas.source_marks import HEADER, SourceMark, mark_in, position_of


def declare(**controls):
    app = App("rules", keep_runs="1d")
    app.external("w", dict, **controls)
    app.external("triggered", dict, on=app.event("seen", dict, keep="1h"))
    return app


KEYED = {"concurrency": Concurrency(100, key="k")}


@pytest.fixture(params=[{}, KEYED], ids=["at home", "elsewhere"])
def rig(request):
    with Rig(declare(**request.param)) as made:
        made.auditor.check = lambda **_: None  # it takes an id that was forgotten for a new one
        yield made


def read(rig, offsets, bookmark=0, rewinds=0, reader="orders"):
    """As a source does, with two starts and an event for each record."""
    intake = rig.node._intake
    for offset in offsets:
        mark = SourceMark(digest(reader), *(position_of(rewinds, it) for it in (offset, bookmark)))
        intake.take = lambda record, source, effects, mark=mark: type(intake).take(
            intake, record, source._replace(mark=mark), effects
        )
        rig.go(f"{reader}:{offset}:0", f"{reader}:{offset}:1", k=offset)
        rig.emit("seen", {}, id=f"{reader}:{offset}:2")
    del intake.take
    rig.advance("40d")


def rows(rig, code):
    rig.node.flush()
    return sum(1 for backing in rig.node.backings for _ in rows_of(backing, code))


def test_repeats_are_ignored_and_what_had_not_arrived_is_served(rig):
    read(rig, [0, 1, 3, 5])
    assert rows(rig, "f") == 0
    read(rig, range(4), reader="another")
    rig.repartition(3)
    rig.deploy(declare(concurrency=Concurrency(100, key="id")))
    read(rig, range(3))
    read(rig, range(3, 7), bookmark=3)
    ids = [each.start_id for each in rig.receipts()]
    assert len(ids) == len(set(ids)) == 3 * (7 + 4)
    assert rows(rig, "s") == 0


def test_an_event_that_is_repeated_is_not_kept_again(rig, monkeypatch):
    read(rig, [0])
    monkeypatch.setattr(rig, "advance", bool)
    read(rig, [0])
    assert rows(rig, "e") == 0
    read(rig, [1])
    assert rows(rig, "e") == 1


def test_a_source_that_is_moved_back_does_all_its_work_again(rig):
    read(rig, range(5))
    read(rig, range(4, -1, -1), rewinds=1)
    assert len(rig.receipts()) == 2 * 3 * 5


def test_rows_go_when_the_bookmark_has_passed_them(rig):
    for bookmark in range(0, 100, 10):
        read(rig, range(bookmark, bookmark + 10), bookmark)
    assert rows(rig, "@") == 4 * 10


@pytest.mark.parametrize("value", [None, b"", b"a:b:c", b"\xff" * 74, b"0" * 100_000])
def test_a_header_that_no_source_wrote_is_passed_over(value):
    assert mark_in([(HEADER, value)]) is None
