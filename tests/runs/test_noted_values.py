"""A time keeps its zone and a model its unset fields, and other readers see only plain JSON."""

import json
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Annotated, Any, NamedTuple
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, RootModel

from tidegate import App, Batch, Context, FailureReport, PermanentError, Schedule, Simulation
from tidegate.schemas.declarations.value_layout import parts
from tidegate.schemas.declarations.values import ValueType
from tidegate.schemas.notes import split_notes
from tidegate.schemas.sealing import Sealer, new_key

PARIS = ZoneInfo("Europe/Paris")
EVE = datetime(2030, 3, 30, 9, tzinfo=PARIS)  # of a clock change
AGAIN = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=PARIS)
SKIPPED = datetime(2030, 3, 31, 2, 30, tzinfo=PARIS)
PLAIN = {"at": "2030-03-30T09:00:00+01:00", "title": None, "size": 1}


class Patch(BaseModel):
    at: datetime
    title: str | None = None
    size: int = 1


class Made(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    n: int = 0


class Aliased(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", strict=True)
    at: datetime = Field(alias="When")


class Pair(NamedTuple):
    first: datetime
    second: datetime


@dataclass(frozen=True, slots=True)
class Slot:
    at: datetime


def times(value):
    found = [*(each for _, each in parts(value)), *(value if isinstance(value, dict) else ())]
    moments = [each for each in found if isinstance(each, datetime | time)]
    return sorted((it.isoformat(), getattr(it.tzinfo, "key", "")) for it in moments)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (datetime, EVE),
        (list[datetime], [AGAIN, AGAIN.replace(fold=0), SKIPPED, EVE.astimezone(UTC)]),
        (time, time(9, tzinfo=PARIS)),
        (set[datetime], {EVE, AGAIN, datetime(2030, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))}),
        (frozenset[Slot], frozenset({Slot(EVE)})),
        (dict[datetime, datetime], {EVE: AGAIN}),
        (dict, {"*": EVE, "$value": 1}),
        (dict[str, Any], {"$value": [EVE]}),
        (deque[datetime], deque([EVE, EVE])),
        (Pair, Pair(EVE, EVE.astimezone(ZoneInfo("Europe/Berlin")))),
        (Aliased, Aliased(When=EVE, more=AGAIN)),
        (Aliased, {"When": EVE}),
        (RootModel[list[datetime]], [EVE]),
        (list[Patch], [{"at": EVE}, Patch(at=AGAIN)]),
    ],
)
def test_a_time_arrives_in_its_zone_wherever_it_is(annotation, value):
    kind = ValueType(annotation, every_field=True)
    checked, text = kind.check(value)
    assert times(kind.load(text)) == times(checked) == times(value)
    assert kind.accept(text)[1] == text


def test_a_validator_that_chooses_a_zone_has_the_last_word():
    kind = ValueType(Annotated[datetime, AfterValidator(lambda it: it.astimezone(UTC))])
    winter = datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/London"))
    assert kind.load(kind.check(winter)[1]).tzinfo is UTC


def test_a_time_keeps_its_instant_when_the_zones_rules_have_changed():
    text = ValueType(datetime).dump(EVE).replace(b"+01:00", b"+05:00")
    back = ValueType(datetime).load(text)
    assert (back, back.tzinfo) == (EVE - timedelta(hours=4), PARIS)


@pytest.mark.parametrize(
    "note", [{"at": ["gone", "0"], "unset": ["x"]}, {"at": ["at"], "zone": "../x"}, {"zone": "UTC"}]
)
def test_a_note_that_does_not_fit_is_passed_over(note):
    text = json.dumps({"$tidegate": [note], **PLAIN}, indent=1).encode()
    assert ValueType(Patch).load(text) == Patch(at=EVE)


def test_users_data_that_looks_like_notes_is_kept():
    value = {"a": {"$tidegate": [{"zone": "UTC"}]}}
    for kind in (ValueType(dict), ValueType(Any)):
        assert kind.load(split_notes(kind.dump(value))[0]) == value


def test_a_long_list_of_like_items_takes_no_more_room():
    kind = ValueType(list[Patch], every_field=True)
    text = kind.dump([Patch(at=EVE)] * 1000)
    assert len(text) - len(split_notes(text)[0]) < 200


@pytest.mark.parametrize("every_field", [False, True])
def test_a_factorys_default_is_fixed_once_and_stays_unset(every_field):
    kind = ValueType(Made, every_field=every_field)
    for value, text in [kind.check(Made(n=0)), kind.check({"n": 0}), kind.accept(b'{"n": 0}')]:
        assert kind.load(text).id == value.id
        assert kind.load(text).model_dump(exclude_unset=True) == {"n": 0}


def test_a_deploy_that_changes_a_default_changes_no_stored_value():
    class Later(Patch):
        size: int = 2

    back = ValueType(Later).load(ValueType(Patch, every_field=True).dump(Patch(at=EVE)))
    assert (back.size, back.model_fields_set) == (1, {"at"})


def seen(patch):
    return (patch.at + timedelta(days=1)).isoformat(), sorted(patch.model_fields_set)


@pytest.mark.parametrize("encrypt", [False, True])
def test_every_way_in_and_out_of_a_body_keeps_both(encrypt):
    app, got = App("t", encryption_keys=[new_key()]), []
    edited = app.event("edited", Patch)

    def fetch() -> Patch:
        return Patch(at=EVE)

    @app.workflow(encrypt=encrypt, batch=Batch(1, 1))
    async def child(ctx: Context, patches: list[Patch]) -> Patch:
        return patches[0]

    @app.workflow(encrypt=encrypt, signals={"edit": Patch})
    async def edit(ctx: Context, patch: Patch) -> list[Patch]:
        found = [patch, await ctx.step("fetch", fetch), await ctx.wait_for_signal("edit")]
        found += [
            await ctx.wait_for_event(edited),
            await (await ctx.start_child("child", child, patch)).result(),
        ]
        await ctx.sleep("replay", "1d")
        got.extend(found)
        return found[:2]

    with Simulation(app) as sim:
        handle = sim.start(edit, Patch(at=EVE))
        sim.signal(handle, "edit", Patch(at=EVE))
        sim.emit(edited, Patch(at=EVE))
        got.extend(handle.result())
        assert list(map(seen, got)) == [("2030-03-31T09:00:00+02:00", ["at"])] * 7
        assert [each.output for each in sim.outcomes()] == [PLAIN, [PLAIN] * 2]
        assert encrypt or sim.admissions()[0].payload == PLAIN
        assert "$tidegate" not in repr([sim.describe(handle), sim.admissions()])


def test_an_executor_with_a_key_and_a_failure_handler_get_plain_json():
    app = App("t", encryption_keys=[key := new_key()])
    app.external("secret", Patch, encrypt=True)
    reports = []

    @app.workflow
    async def alert(ctx: Context, report: FailureReport) -> None:
        reports.append(report.payload)

    @app.workflow(on_failure=alert)
    async def fails(ctx: Context, patch: Patch) -> None:
        raise PermanentError

    with Simulation(app) as sim:
        sim.start("secret", Patch(at=EVE))
        sim.start(fails, Patch(at=EVE))
        sim.advance(1)
        sealed = next(each.payload for each in sim._log if hasattr(each, "payload"))
    assert json.loads(Sealer([key]).open(msgspec.json.encode(sealed))) == PLAIN
    assert reports == [PLAIN]


def test_a_slots_time_arrives_in_the_schedules_zone():
    app, got = App("t"), []

    @app.workflow(schedule=Schedule("0 9 * * *", "Europe/Paris", lambda slot: {"at": slot}))
    async def daily(ctx: Context, patch: Patch) -> None:
        got.append(patch.at)

    with Simulation(app, start="2030-03-30T00:00:00Z") as sim:
        sim.advance("12h")
    assert got == [EVE] and got[0].tzinfo is PARIS
