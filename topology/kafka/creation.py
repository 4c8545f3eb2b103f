"""Creates topics, with as many of their settings as the cluster takes.

Managed services each refuse some settings, and say which only in prose. So a topic that is refused
is asked for again without some of its optional settings, those that matter least going first.
"""

from collections.abc import Iterator, Mapping
from itertools import product

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from tidegate.schemas.errors import ConfigError
from tidegate.topology.kafka.inquiries import (
    REQUEST_SECONDS,
    NoAnswer,
    answered,
    asking,
    code_of,
    error_of,
)
from tidegate.topology.settings import Settings
from tidegate.topology.topics import REPLICAS, TopicSpec

REFUSED_SETTINGS = (
    KafkaError.INVALID_CONFIG,
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_REQUEST,
)
_BAD_REQUESTS = (
    *REFUSED_SETTINGS,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.TOPIC_EXCEPTION,
)
_CREATE_SECONDS = 60


class _TooFewBrokers(ConfigError):
    pass


def create_topics(
    admin: AdminClient, specs: list[TopicSpec], settings: Settings, *, only_ask: bool = False
) -> set[str]:
    """Returns the settings that were left out. With `only_ask`, Kafka creates nothing.

    Topics get three replicas, or one on each broker of a smaller cluster. A broker that is down
    counts too: clients are not told of it, but Kafka places replicas on it when asked for more.
    """
    if settings.replication_factor is not None:
        return _create(admin, specs, settings.replication_factor, only_ask)
    for replicas in range(REPLICAS, 1, -1):
        try:
            return _create(admin, specs, replicas, only_ask)
        except _TooFewBrokers:
            _wait_for_absent_brokers(admin)
    return _create(admin, specs, 1, only_ask)


def _create(admin: AdminClient, specs: list[TopicSpec], replicas: int, only_ask: bool) -> set[str]:
    wanted = {spec.name: spec.replicated(replicas) for spec in specs}
    choices = {name: _choices(spec) for name, spec in wanted.items()}
    asked = {name: next(each) for name, each in choices.items()}
    left_out: set[str] = set()
    while asked:
        topics = [
            NewTopic(name, wanted[name].partitions, replicas, config=config)
            for name, config in asked.items()
        ]
        futures = admin.create_topics(
            topics, request_timeout=_CREATE_SECONDS, validate_only=only_ask
        )
        for name, future in answered(admin, futures, topics[0].topic).items():
            code, config = code_of(future), asked.pop(name)
            if code in REFUSED_SETTINGS and (fewer := next(choices[name], None)) is not None:
                asked[name] = fewer
            elif code in _BAD_REQUESTS:
                raise _refusal(name, config, error_of(future))
            elif code != KafkaError.TOPIC_ALREADY_EXISTS:
                with asking(f"create the topic {name}"):
                    future.result()
                left_out |= wanted[name].config.keys() - config.keys()
    return left_out


def _choices(spec: TopicSpec) -> Iterator[dict[str, str]]:
    """Its settings, and then without each set of the optional ones."""
    for kept in product((True, False), repeat=len(spec.optional)):
        dropped = {name for name, keep in zip(spec.optional, kept, strict=True) if not keep}
        yield {name: value for name, value in spec.config.items() if name not in dropped}


def _wait_for_absent_brokers(admin: AdminClient) -> None:
    """With ZooKeeper, Kafka forgets a broker that is down. Its replicas tell of it."""
    with asking("list the brokers"):
        cluster = admin.list_topics(timeout=REQUEST_SECONDS)
    partitions = [each for topic in cluster.topics.values() for each in topic.partitions.values()]
    if absent := {it for each in partitions for it in each.replicas} - cluster.brokers.keys():
        raise NoAnswer(
            f"broker {min(absent)} is down, and topics made now would have too few replicas for "
            f"good; start it, or pass --replication-factor {len(cluster.brokers)}"
        )


def _refusal(name: str, config: Mapping[str, str], error: KafkaError) -> ConfigError:
    kind = _TooFewBrokers if error.code() == KafkaError.INVALID_REPLICATION_FACTOR else ConfigError
    return kind(
        f"Kafka will not create {name} with {', '.join(map('='.join, config.items()))}: "
        f"{error.str().rstrip('.')}; check --partitions, --replication-factor, --retention and "
        "--topic-config, or have the topics created as `tidegate topics APP` prints them"
    )
