"""Topic settings that can lose work, and remedies that can be pasted."""

import subprocess
from types import SimpleNamespace

import pytest

from tidegate.schemas.errors import ConfigError
from tidegate.topology.kafka.findings import judge_planned, judge_topics, unapplied
from tidegate.topology.settings import Settings
from tidegate.topology.topics import check_topic_config, topic_specs

BROKERS = "127.0.0.1:1"


def judged(altered, settings=None):
    specs = topic_specs("a", settings or Settings())
    one = SimpleNamespace(replicas=[1])
    found = {it.name: SimpleNamespace(partitions=[one] * it.partitions) for it in specs}
    configs = {it.name: {**it.config, **altered.get(it.short, {})} for it in specs}
    return judge_topics(specs, found, configs, BROKERS)


def commands_of(remedy):
    """What a shell would run."""
    script = remedy.split("`")[1].replace("kafka-configs.sh", "echo")
    return subprocess.check_output(["sh", "-c", script], text=True).splitlines()


def test_the_usual_settings_and_short_lived_outputs_are_no_problem():
    assert judged({"ledger": {"retention.ms": "1000"}, "commands": {"retention.ms": "-1"}}) == []
    assert judge_planned(topic_specs("a", Settings())) == []


@pytest.mark.parametrize(
    ("topic", "name"),
    [
        *((it, "retention.ms") for it in ("starts", "asks", "commands", "tasks", "transactions")),
        ("changelog", "delete.retention.ms"),
    ],
)
def test_brief_keeping_is_a_risk_that_its_remedy_mends(topic, name):
    (finding,) = judged({topic: {name: "1000"}})
    assert (finding.weight, finding.problem.split(",")[0]) == ("risk", f"{name}=1000")
    assert judged({topic: dict([commands_of(finding.remedy)[0].split()[-1].split("=")])}) == []


def test_a_remedy_names_the_brokers_and_each_topic():
    (finding,) = judged({it: {"retention.ms": "0"} for it in ("starts", "commands")})
    assert commands_of(finding.remedy) == [
        f"--bootstrap-server {BROKERS} --alter --topic {it} --add-config retention.ms=604800000"
        for it in ("a.starts", "a.commands.1")
    ]


@pytest.mark.parametrize("name", ["retention.ms", "delete.retention.ms"])
def test_brief_keeping_is_refused_for_all_topics_at_once(name):
    with pytest.raises(ConfigError, match=f"every topic.* {name}=0, .*name the topic"):
        check_topic_config(Settings(topic_config={name: "0"}))


def test_brief_keeping_of_a_named_topic_is_flagged_before_and_after_its_creation():
    settings = Settings(topic_config={"commands:retention.ms": "1000"})
    check_topic_config(settings)
    for (finding,) in (judge_planned(topic_specs("a", settings)), judged({}, settings)):
        assert finding.weight == "weakness"
        assert "a.commands.1" in finding.text


def test_only_values_that_existing_topics_lack_are_said_to_have_no_effect():
    configs = {it.name: it.config for it in topic_specs("a", Settings())}
    given = {"ledger:cleanup.policy": "compact,delete", "meta:cleanup.policy": "compact"}
    settings = Settings(BROKERS, topic_config=given, retention={"starts": None})
    (note,) = unapplied(topic_specs("a", settings), configs, settings)
    assert commands_of(note)[0].endswith("a.ledger --add-config cleanup.policy=[compact,delete]")
