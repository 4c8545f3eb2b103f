"""How `--topic-config` and `App(kafka_config=)` reach the settings."""

import json

import click
import pytest
from click.testing import CliRunner

from tidegate import App, DeclarationError, Simulation
from tidegate.cli import options, tidegate
from tidegate.cli.dev import environment_for
from tidegate.client.cluster import settings_for
from tidegate.topology.settings import Settings


def configs(*flags, **environment):
    words = ["topics", "examples/reindex.py", "--json", *flags]
    done = CliRunner().invoke(tidegate, words, env=environment, catch_exceptions=False)
    topics = json.loads(done.stdout)["topics"]
    return {each["name"].split(".")[1]: each["config"] for each in topics}


def test_a_topics_own_setting_wins_and_no_value_leaves_it_to_the_broker():
    chosen = [
        "ledger:segment.ms=5",
        "segment.ms=,retention.ms=9000000",
        "segment.bytes",
        "outcomes:cleanup.policy=compact,delete",
    ]
    found = configs(*(f"--topic-config={each}" for each in chosen), "--retention=starts=1s")
    assert [name for name, config in found.items() if "segment.ms" in config] == ["ledger"]
    assert not any("segment.bytes" in config for config in found.values())
    assert (found["events"]["retention.ms"], found["starts"]["retention.ms"]) == ("9000000", "1000")
    assert found["outcomes"]["cleanup.policy"] == "compact,delete"


def test_dev_hands_topic_settings_to_its_node():
    chosen = {"segment.ms": None, "ledger:placement": '{"racks": ["a b", "c"]}'}
    found = configs(**environment_for(Settings(topic_config=chosen)))
    assert "segment.ms" not in found["starts"]
    assert found["ledger"]["placement"] == chosen["ledger:placement"]


def test_the_apps_function_is_called_once_and_the_operators_file_wins(tmp_path, monkeypatch):
    calls, seen = [], []

    def kafka_config():
        calls.append(1)
        return {"client.id": "app", "oauth_cb": print, "bootstrap.servers": "own.invalid:1"}

    app = App("own", kafka_config=kafka_config)
    monkeypatch.setattr(options, "load_app", lambda _: app)
    monkeypatch.delenv("TIDEGATE_BROKERS", raising=False)
    Simulation(app).close()
    assert CliRunner().invoke(tidegate, ["topics", "own"]).exit_code == 0
    assert not calls

    @click.command()
    @options.app_argument
    @options.common_options
    def role(settings, **_):
        seen.append(settings)

    (tmp_path / "file").write_text("client.id=file")
    CliRunner().invoke(role, ["own", "--kafka-config", tmp_path / "file"], catch_exceptions=False)
    seen.append(settings_for(app, None, tmp_path / "file", None))
    for settings in seen:
        assert (settings.kafka_config["client.id"], settings.bootstrap) == ("file", "own.invalid:1")
        assert settings.kafka_config["oauth_cb"] is print
    assert (len(seen), len(calls)) == (2, 1)
    monkeypatch.setenv("TIDEGATE_BROKERS", "given.invalid:1")
    assert settings_for(app, None, None, None).bootstrap == "given.invalid:1"


@pytest.mark.parametrize(
    ("wrong", "said"),
    [("kafka.properties", "a mapping"), (lambda: None, "a mapping"), (lambda: {}["KEY"], "KEY")],
)
def test_a_wrong_kafka_config_is_named(wrong, said):
    with pytest.raises(DeclarationError, match=f"kafka_config.*{said}"):
        settings_for(App("own", kafka_config=wrong), None, None, None)
