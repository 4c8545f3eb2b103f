"""A migration by a node that may not create topics."""

from dataclasses import replace

from tests.formats import story
from tests.formats.app import make_app
from tests.formats.sample import Sample
from tests.support.processes import Deployment, ThreadNode
from tidegate.schemas.stored import FORMAT
from tidegate.topology.kafka import layouts
from tidegate.topology.kafka.checkup import check_up
from tidegate.topology.topics import acls


def test_without_the_acl_it_stops_and_changes_nothing_and_the_doctor_foresees_it(secured, tmp_path):
    with Deployment(secured.unguarded, tmp_path, story.PARTITIONS) as old:
        Sample(1).publish(old)
        for acl in acls(old.name, "node"):
            allowed = [each for each in acl.operations if each != "CREATE"]
            secured.allow(old.name, acl.resource, acl.name, *allowed, pattern=acl.pattern)
        settings = replace(old.settings(), brokers=None, kafka_config=secured.add_user(old.name))

        def state():
            return set(old.kafka.topics(old.name)), layouts.read_meta(old.name, old.settings())

        before, report = state(), check_up(old.name, settings)
        (finding,) = report.findings
        assert f"create the topic {old.name}." in finding.problem
        assert "DESCRIBE_CONFIGS on the cluster" in report.unchecked[0]

        catalog = make_app(old.name).catalog
        assert f"create the topic {old.name}." in ThreadNode(catalog, settings).failure()
        assert state() == before
        secured.allow(old.name, "TOPIC", f"{old.name}.", "CREATE")
        ThreadNode(catalog, settings).ready().stop()
        assert layouts.read_layout(old.kafka.admin, old.name, settings).format == FORMAT
