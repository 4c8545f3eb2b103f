"""The texts of tickets, ranks and names are stored, so each is pinned here."""

from importlib import import_module

import pytest

from tidegate.processors import tickets
from tidegate.processors.rows import Job
from tidegate.processors.starts.stages import move_job
from tidegate.processors.turn import Turn
from tidegate.schemas import keys
from tidegate.schemas.starts import Route
from tidegate.topology.memory import MemoryBacking


def test_a_ticket_names_its_run_and_only_a_steps_parses_as_one():
    step = tickets.StepTicket("abc", 26, "fetch.page")
    texts = [tickets.first_ticket("abc"), tickets.job_ticket("abc", 26), step.text]
    assert texts == ["abc.0", "abc.1a", "abc.1a.fetch.page"]
    assert [tickets.run_id_of(each) for each in texts] == ["abc"] * 3
    assert [tickets.parse_step_ticket(each) for each in texts] == [None, None, step]


def test_ranks_sort_by_priority_and_then_by_age():
    assert tickets.job_rank(0, 16, 1) == "7fffffffffffffff000000000010000000000001"
    ranks = [tickets.job_rank(*each) for each in [(2.5, 9, 9), (0, 1, 2), (0, 2, 1), (-1, 0, 0)]]
    assert ranks == sorted(ranks)
    assert tickets.with_age(ranks[0], tickets.age_of(ranks[1])) == tickets.job_rank(2.5, 1, 2)


def test_a_limits_name_tells_its_kind_and_its_workflow():
    name = keys.ControlName.of_limit("throttle", "a/b", "tenant")
    assert name.text == "throttle/a/b(tenant)"
    assert keys.ControlName.parse(name.text) == name
    assert name.is_limit_of("a/b") and not name.is_limit_of("a")
    assert keys.ControlName.of_pool("concurrency", "gpu").text == "concurrency/pool:gpu"


def test_a_job_cannot_go_back_to_its_batch():
    turn = Turn(0, 1, MemoryBacking(), 0)
    job = Job("0" * 20, "w", Route(), [], "id", "ref", None, 0, 0, "ticket")
    move_job(turn, job, "rate_limit")
    with pytest.raises(AssertionError, match="cannot go from 'rate_limit' to 'batch'"):
        move_job(turn, job, "batch")


def test_each_table_is_owned_by_a_module():
    for spec in Turn(0, 1, MemoryBacking(), 0).specs.values():
        import_module(f"tidegate.processors.{spec.owner}")
