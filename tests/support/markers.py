"""Ends a transaction in one partition of a test's broker, as `kafka-transactions.sh abort` does.

No Python client has the two requests, DescribeProducers and WriteTxnMarkers.
"""

import socket
import struct

_DESCRIBE_PRODUCERS, _WRITE_MARKERS = (61, 0), (27, 1)  # each with its version
_PRODUCER = struct.Struct(">qiiqiqx")


def end_open_transactions(leader, topic, partition, commit):
    """`leader` is the address of the partition's. Returns how many there were."""
    place = b"\2%c%b\2%b\0" % (len(topic) + 1, topic.encode(), struct.pack(">i", partition))
    answer = _ask(leader, _DESCRIBE_PRODUCERS, place + b"\0")
    at = 4 + 2 + len(topic) + 1 + 4  # past the throttle, the topic and the partition
    assert answer[at : at + 2] == b"\0\0", f"{leader} does not describe {topic}"
    at += 2 + max(1, answer[at + 2])  # past the error and its text
    producers = answer[at + 1 :][: (answer[at] - 1) * _PRODUCER.size]
    still_open = [each for each in _PRODUCER.iter_unpack(producers) if each[-1] >= 0]
    for producer_id, epoch, _, _, coordinator_epoch, _ in still_open:
        marker = struct.pack(">qh?", producer_id, epoch, commit) + place
        marker += struct.pack(">i", max(0, coordinator_epoch))
        answer = _ask(leader, _WRITE_MARKERS, b"\2" + marker + b"\0\0")
        assert answer[-6:-4] == b"\0\0", f"{leader} refused the marker: {answer!r}"
    return len(still_open)


def _ask(address, api, body):
    host, port = address.split(":")
    request = struct.pack(">hhihx", *api, 1, 0) + body
    with socket.create_connection((host, int(port)), 60) as link, link.makefile("rb") as answers:
        link.sendall(struct.pack(">i", len(request)) + request)
        [size] = struct.unpack(">i", answers.read(4))
        return answers.read(size)[5:]
