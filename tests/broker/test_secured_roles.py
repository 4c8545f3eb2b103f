"""Every role as its own user on a broker with SASL_SSL, with only the ACLs that are printed."""

import json
import time
import urllib.error
import urllib.request
from contextlib import ExitStack

import pytest

from tests.support import client_app
from tests.support.plain_kafka import PlainKafka
from tests.support.processes import Process
from tests.support.waiting import wait_until
from tidegate import BrokerUnavailable, Client
from tidegate.infra.ports import free_port

APP = "tests.support.client_app:app"
PASSWORD = "correct-horse"
ENVIRONMENT = {"TIDEGATE_TEST_APP": "guarded", "TIDEGATE_TEST_KEY": client_app.KEY}


def test_the_printed_acls_suffice_and_what_is_wrong_is_named(secured, tmp_path):
    app, port, processes = client_app.make_app("guarded"), free_port(), {}

    def launch(command, *flags):
        process = Process([command, APP, *flags], tmp_path / f"{command}.log", ENVIRONMENT)
        cleanup.callback(process.kill)
        processes[command] = process
        return process

    def properties(user, acls):
        for acl in acls:
            secured.allow(
                user, acl["resource"], acl["name"], *acl["operations"], pattern=acl["pattern"]
            )
        config = secured.add_user(user, PASSWORD)
        path = tmp_path / f"{user}.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in config.items()))
        return path

    def refusal(config, use):
        began = time.monotonic()
        with Client(app, kafka_config=config) as client, pytest.raises(BrokerUnavailable) as error:
            use(client)
        assert time.monotonic() - began < 15
        return str(error.value)

    with ExitStack() as cleanup:
        assert launch("topics", "--json").wait() == 0
        printed = json.loads(processes["topics"].output)["acls"]
        files = {role: properties(role, acls) for role, acls in printed.items()}
        kafka = PlainKafka(secured.admin_config)
        kafka.create("guarded-orders")
        kafka.write("guarded-orders", [b'{"n": 1}'])
        flags = {"node": ["--state-dir", tmp_path, "--partitions", 1], "console": ["--port", port]}
        for role in ("node", "worker", "sources", "console"):
            launch(role, "--kafka-config", files[role], *flags.get(role, ()))

        def outputs():
            return {name: each.output for name, each in processes.items()}

        wait_until(lambda: "takes up to" in processes["worker"].output, 120, outputs)
        with Client(app, kafka_config=files["client"]) as client:
            assert client.start("double", {"n": 2}).result(60).n == 4
            assert list(client.start("double", {"n": 2}).watch(60))[-1].state == "succeeded"
            client.emit("dropped", {})
            with client.outcomes(group="audit", timeout=60) as outcomes:
                assert {next(outcomes).output["n"] for _ in range(3)} == {2, 4}

            def followed():  # the console follows only what is written after it has connected
                client.unpause("double")
                return '"unpaused"' in (get(f"http://127.0.0.1:{port}/api/activity") or "")

            wait_until(followed, 60, outputs)
        kafka.write("guarded.starts", [b"no start"])
        letters = f"http://127.0.0.1:{port}/api/dead-letters"
        wait_until(lambda: "not JSON" in (get(letters) or ""), 60, outputs)
        assert launch("status", "--kafka-config", files["client"]).wait() == 0, outputs()
        listed = wait_until(lambda: get(f"http://127.0.0.1:{port}/api/list?kind=runs"), 60, outputs)
        assert '"double"' in listed

        wrong = secured.client_config("client", "wrong-horse")
        assert "user name or password" in refusal(wrong, lambda it: it.start("double", {}))
        withheld = ("guarded.starts", "guarded.watches", "guarded.")
        lacking = [acl for acl in printed["client"] if acl["name"] not in withheld]
        config = properties("lacking", lacking)
        assert "guarded.starts" in refusal(config, lambda it: it.start("double", {}))
        watch = refusal(config, lambda it: next(it.handle("double", "any").watch(60)))
        assert "guarded.watches" in watch
        assert "consumer group" in refusal(config, lambda it: next(it.outcomes(group="audit")))
        assert all(processes[role].running for role in printed if role != "client"), outputs()
        assert "horse" not in str(outputs())


def get(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return response.read().decode()
    except urllib.error.URLError:
        return None
