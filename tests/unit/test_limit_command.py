"""What `tidegate limit` says of a reply. A simulation stands in for the client."""

from click.testing import CliRunner

from tests.rules.rig import declare
from tidegate import Simulation, Throttle
from tidegate.cli import limits, tidegate

app = declare(throttle=Throttle(2, 60))


def test_reset_says_when_there_was_no_override(monkeypatch):
    def reset():
        result = CliRunner().invoke(tidegate, ["limit", "reset", f"{__name__}:app", "throttle/w()"])
        assert result.exit_code == 0, result.output
        return result.output

    with Simulation(app) as sim:
        monkeypatch.setattr(limits, "connect", lambda *_: sim)
        sim.set_limit("throttle/w()", 0)
        assert reset().startswith("Reset throttle/w().")
        assert reset().startswith("Nothing to do: throttle/w() had no override for all keys.")
