"""`tidegate dev` while its files are edited, and a worker's lifespan, as processes."""

import os
import signal
import uuid

import pytest

from tests.support.launching import leaves_nothing, says
from tests.support.waiting import wait_until
from tidegate import App, Client
from tidegate.infra.ports import free_port
from tidegate.topology.kafka.members import live_members
from tidegate.topology.settings import Settings

APP = """
import asyncio, contextlib, logging
from tidegate import App
import words

log = logging.getLogger("shop")

@contextlib.asynccontextmanager
async def lifespan(app):
    log.debug("entering with %s", words.WORD)
    if words.WORD == "bad":
        raise OSError("no database")
    if words.WORD == "nap":
        await asyncio.Event().wait()
    yield words.WORD
    log.debug("leaving with %s", words.WORD)

app = App({name!r}, lifespan=lifespan)

async def stick():
    log.debug("in a step with %s", words.WORD)
    if words.WORD == "one":
        await asyncio.Event().wait()

@app.workflow
async def word(ctx, stuck: bool) -> str:
    if stuck:
        await ctx.step("stick", stick)
    return ctx.resources
"""


class Project:
    def __init__(self, folder, brokers):
        self.name, self.folder = f"r{uuid.uuid4().hex[:8]}", folder
        self.path = folder / "shop.py"
        self.path.write_text(APP.format(name=self.name))
        self.save('WORD = "one"')
        self.env = {"TIDEGATE_BROKERS": brokers, "PYTHONDONTWRITEBYTECODE": ""}
        self.flags = ["--state-dir", folder / "state", "--partitions", 1, "--log-level", "debug"]
        app = App(self.name)
        app.external("word", bool)
        self.client = Client(app, brokers)
        self.settings = Settings(brokers)

    def save(self, text):
        """By rename, and always in the same second as far as bytecode can tell."""
        (draft := self.folder / "words.draft").write_text(text)
        os.utime(draft, (1e9, 1e9))
        draft.rename(self.folder / "words.py")

    def word(self):
        return self.client.start("word", False).result(60)


@pytest.fixture
def project(tmp_path, brokers):
    made = Project(tmp_path, brokers)
    with made.client:
        yield made


def test_dev_reloads_good_saves_and_outlives_bad_ones(launch, project):
    dev = launch("dev", project.path, "--port", free_port(), *project.flags, env=project.env)
    says(dev, "is ready")
    stuck = project.client.start("word", True)
    says(dev, " stick]: debug: in a step with one")

    project.save("WORD = (")
    says(dev, "the old code goes on")
    assert "words.py, line 1): SyntaxError" in dev.output
    assert project.word() == "one"

    project.save('WORD = "two"')
    says(dev, "is reloaded")
    assert (stuck.result(60), project.word()) == ("two", "two")
    assert "leaving with one" in dev.output

    project.save('WORD = "bad"')
    says(dev, "failed before it yielded: OSError: no database\n")
    says(dev, "The next save starts it again")

    project.save("import threading; threading.Event().wait()")
    wait_until(lambda: dev.output.count("words.py changed") >= 4, 60, lambda: dev.output)
    (project.folder / "more.py").write_text('WORD = "new"')
    project.save("from more import WORD")
    assert project.word() == "new"
    assert leaves_nothing(dev, signal.SIGINT) == 0


def test_dev_keeps_its_code_with_no_reload(launch, project):
    flags = ["--no-reload", "--port", free_port(), *project.flags]
    dev = launch("dev", project.path, *flags, env=project.env)
    says(dev, "entering with one")
    project.save('WORD = "two"')
    says(dev, "is ready")
    assert project.word() == "one"
    assert leaves_nothing(dev, signal.SIGINT) == 0 and "changed" not in dev.output


def test_a_worker_has_one_lifespan_for_all_its_leases(launch, project):
    node = launch("node", project.path, *project.flags, env=project.env)
    worker = launch("worker", project.path, *project.flags, env=project.env)
    says(worker, "takes up to")  # by then the node has made the topics
    assert project.word() == "one"
    worker.popen.send_signal(signal.SIGSTOP)
    wait_until(lambda: not live_members(project.name, project.settings).workers, 60, "its loss")
    worker.popen.send_signal(signal.SIGCONT)
    says(worker, "stopped its bodies")
    assert project.word() == "one"
    worker.stop()
    assert [worker.output.count(it) for it in ("entering with", "leaving with")] == [1, 1]
    assert "entering" not in node.output


def test_sigterm_ends_a_worker_whose_lifespan_does_not_yield(launch, project):
    project.save('WORD = "nap"')
    worker = launch("worker", project.path, *project.flags, env=project.env)
    says(worker, "entering with nap")
    worker.stop()
    assert "Traceback" not in worker.output
