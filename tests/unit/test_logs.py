"""What a long-running command logs. Each case is a process, since logging is global."""

import json
import subprocess
import sys

PROGRAM = """
import asyncio, logging, sys
from tidegate.cli.logs import start_logging
{before}
start_logging({as_json}, {level!r})
asyncio.new_event_loop().close()  # a library that logs at debug
logging.getLogger("shop").debug("own detail")
logging.getLogger("shop").info("own news")
run = dict(workflow="charge", run_id="r1", step=None)
logging.getLogger("tidegate.run").info("in a body", extra=run)
logging.getLogger("shop").warning("in a step", extra=run | dict(step="pay\\x1b\\n"))
"""


def logged(level, as_json=False, before=""):
    program = PROGRAM.format(level=level, as_json=as_json, before=before)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr.splitlines()


def test_the_level_holds_for_the_users_loggers_and_lines_name_their_run():
    assert [line[9:] for line in logged("debug")] == [
        "shop: debug: own detail",
        "shop: own news",
        "run [charge r1]: in a body",
        r"shop [charge r1 pay\u001b\n]: warning: in a step",
    ]
    assert len(logged("warning")) == 1


def test_json_lines_have_the_runs_fields_only_inside_a_run():
    outside, body, step = map(json.loads, logged("info", as_json=True))
    assert not outside.keys() & {"workflow", "run_id", "step"}
    assert (body["workflow"], body["run_id"], body["step"]) == ("charge", "r1", None)
    assert step["step"] == "pay\x1b\n"


def test_a_library_is_heard_once_it_has_a_level_of_its_own():
    lines = logged("info", before="logging.getLogger('asyncio').setLevel('DEBUG')")
    assert "Using selector" in lines[0]


def test_an_app_that_set_up_logging_keeps_it():
    lines = logged("info", before="logging.basicConfig(format='%(message)s')")
    assert lines == ["in a body", "in a step"]
