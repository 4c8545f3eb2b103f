"""Reads and writes the topic `meta`, whose layout says where an app's state is."""

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from tidegate.schemas.errors import FormatError
from tidegate.schemas.stored import FORMAT, Loader, NewerFormat, dump
from tidegate.topology.kafka import clients
from tidegate.topology.kafka.inquiries import REQUEST_SECONDS, asking, read_to_end, require
from tidegate.topology.settings import Settings
from tidegate.topology.topics import META_KEY, Layout, topic_name


def read_meta(app_name: str, settings: Settings) -> dict[bytes, bytes]:
    """Each key's latest value, in the order of the keys' first records."""
    name = topic_name(app_name, "meta")
    start = TopicPartition(name, 0, OFFSET_BEGINNING)
    messages = read_to_end(app_name, settings, [start], f"read {name}")
    return {each.key() or b"": each.value() or b"" for each in messages}


def read_layout(admin: AdminClient, app_name: str, settings: Settings) -> Layout | None:
    """None until a node has created all the topics."""
    name = topic_name(app_name, "meta")
    if require(admin, {name: ["READ"]}) is None:
        return None
    value = read_meta(app_name, settings).get(META_KEY)
    return parse_layout(value, name) if value else None


def parse_layout(value: bytes, topic: str) -> Layout:
    """Also one that an older release wrote. Its `format` says so."""
    try:
        version = value[0] if value and 0 < value[0] < FORMAT else FORMAT
        layout: Layout = Loader[Layout](Layout, version)(value)
        if layout.format > FORMAT:
            raise NewerFormat(layout.format)
    except FormatError as error:
        raise FormatError(f"topic {topic}: {error}") from None
    return layout


def write_layout(app_name: str, settings: Settings, layout: Layout, key: bytes = META_KEY) -> None:
    name = topic_name(app_name, "meta")
    errors: list[KafkaError | None] = []
    writer = clients.producer(settings, {"message.timeout.ms": REQUEST_SECONDS * 1000})
    clients.hurry(writer, name)
    with asking(f"write to {name}"):
        writer.produce(name, dump(layout), key, 0, on_delivery=lambda e, _: errors.append(e))
        writer.flush()
        if errors[0] is not None:
            raise KafkaException(errors[0])
