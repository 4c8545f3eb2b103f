from tests.support.processes import Deployment
from tidegate.schemas.limits import KIB
from tidegate.topology.engine import assigned
from tidegate.topology.kafka.reader import KafkaReader

FLOOD = 12_000


def test_a_flood_is_fetched_in_parts_with_no_start_lost_or_out_of_order(
    brokers, tmp_path, monkeypatch
):
    read, begun_at = KafkaReader.read, []

    def noting(self, positions):
        begun_at.extend(at for shard, at in positions.items() if shard == ("starts", 0))
        read(self, positions)

    monkeypatch.setattr(KafkaReader, "read", noting)
    monkeypatch.setattr(assigned, "BUFFER_BYTES", 64 * KIB)
    with Deployment(brokers, tmp_path, partitions=1) as app:
        app.create_topics()
        starts = [{"workflow": "outside", "payload": {"n": n}} for n in range(FLOOD)]
        app.send("starts", *starts)
        app.thread_node().ready()
        app.wait_for("admissions", FLOOD, timeout=120)

        assert [each["payload"]["n"] for each in app.all_of("admissions")] == list(range(FLOOD))
        assert len(set(begun_at)) > 2
