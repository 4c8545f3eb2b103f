"""Real brokers beyond the shared one: a replicated cluster, and one that is secured."""

import ipaddress
import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.waiting import wait_until
from tidegate.infra.broker import Broker, new_cluster_id
from tidegate.infra.ports import LOOPBACK, free_port
from tidegate.infra.settings import QUICK_JVM
from tidegate.topology.kafka import clients
from tidegate.topology.settings import Settings


class Cluster:
    """Three brokers; topics have three replicas and need two.

    `members[i]` is the Broker whose node id is i: kill, freeze, thaw, start or restart it.
    """

    def __init__(self, folder, properties=None, version=None):
        controller_ports = [free_port() for _ in range(3)]
        voters = (f"{node}@{LOOPBACK}:{port}" for node, port in enumerate(controller_ports))
        shared = {
            "controller.quorum.voters": ",".join(voters),
            "default.replication.factor": 3,
            "min.insync.replicas": 2,
            "offsets.topic.replication.factor": 3,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": 3,
            "transaction.state.log.min.isr": 2,
            "transaction.state.log.num.partitions": 3,
            **(properties or {}),
        }
        cluster_id = new_cluster_id()
        self.members = [
            Broker(
                data_dir=Path(folder, f"broker-{node}"),
                properties={**shared, "node.id": node},
                version=version,
                jvm_flags=QUICK_JVM,
                controller_port=port,
                cluster_id=cluster_id,
            )
            for node, port in enumerate(controller_ports)
        ]
        self.address = ",".join(member.address for member in self.members)

    def __enter__(self):
        try:
            # Together, because none is ready before a majority is up.
            with ThreadPoolExecutor() as pool:
                list(pool.map(Broker.start, self.members))
            self.wait_until_whole()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for member in self.members:
            member.kill()

    def leader_of(self, topic, partition=0):
        def leader():
            found = self._metadata().topics.get(topic)
            if found is None or partition not in found.partitions:
                return None
            return dict(enumerate(self.members)).get(found.partitions[partition].leader)

        return wait_until(leader, 60, f"a leader of {topic} [{partition}]")

    def wait_until_whole(self):
        """Wait until all three are back and in sync, after which another may be lost."""

        def whole():
            metadata = self._metadata()
            partitions = [
                p for topic in metadata.topics.values() for p in topic.partitions.values()
            ]
            in_sync = all(len(p.isrs) == len(p.replicas) for p in partitions)
            return len(metadata.brokers) == 3 and in_sync

        wait_until(whole, 90, "three brokers in sync")

    def _metadata(self):
        running = ",".join(member.address for member in self.members if member.running)
        return AdminClient({"bootstrap.servers": running, "log_level": 0}).list_topics(timeout=30)


class SecuredBroker(Broker):
    """SASL_SSL with SCRAM-SHA-512 and an authorizer that denies whatever no ACL allows."""

    def __init__(self, folder, properties=None):
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        ca_path, keystore = _write_certificates(folder)
        port, internal, controller = free_port(), free_port(), free_port()
        served = f"CLIENT://{LOOPBACK}:{port},INTERNAL://{LOOPBACK}:{internal}"
        password = secrets.token_hex(8)
        secured = {
            "listeners": f"{served},CONTROLLER://{LOOPBACK}:{controller}",
            "advertised.listeners": served,
            "listener.security.protocol.map": (
                "CLIENT:SASL_SSL,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"
            ),
            "inter.broker.listener.name": "INTERNAL",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.client.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            # ANONYMOUS is the broker itself, on the two plain listeners.
            "super.users": "User:admin;User:ANONYMOUS",
        }
        super().__init__(
            port,
            data_dir=folder / "broker",
            properties={**secured, **(properties or {})},
            controller_port=controller,
            format_args=["--add-scram", f"SCRAM-SHA-512=[name=admin,password={password}]"],
        )
        storage, unguarded = str(self.data_dir / "kafka"), f"{LOOPBACK}:{internal}"
        self.access = Access(self.address, str(ca_path), password, unguarded, storage)


@dataclass(frozen=True)
class Access:
    """How any process uses a `SecuredBroker`. `add_user` returns a user's librdkafka settings."""

    address: str
    ca_path: str
    admin_password: str
    unguarded: str  # the address at which it asks for no login and no ACL
    storage: str  # the folder of its partitions

    @property
    def admin_config(self):
        return self.client_config("admin", self.admin_password)

    def client_config(self, user, password):
        return {
            "bootstrap.servers": self.address,
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": self.ca_path,
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": user,
            "sasl.password": password,
        }

    def add_user(self, user, password=None):
        """Create a user with no ACL, and return their settings once they can log in."""
        password = password or secrets.token_hex(8)
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        admin = self._admin
        change = UserScramCredentialUpsertion(user, scram, password.encode())
        admin.alter_user_scram_credentials([change])[user].result(30)
        config = self.client_config(user, password)
        wait_until(lambda: _can_log_in(config), 60, f"{user} to be let in")
        return config

    def allow(self, user, resource, name, *operations, pattern="PREFIXED"):
        """For example `allow("node", "TOPIC", "docs.", "READ", "WRITE")`."""
        acls = [
            AclBinding(
                ResourceType[resource],
                name,
                ResourcePatternType[pattern],
                f"User:{user}",
                "*",
                AclOperation[operation],
                AclPermissionType.ALLOW,
            )
            for operation in operations
        ]
        for created in self._admin.create_acls(acls).values():
            created.result(30)
        where = (ResourceType[resource], name, ResourcePatternType[pattern], f"User:{user}", "*")
        query = AclBindingFilter(*where, AclOperation.ANY, AclPermissionType.ALLOW)

        def enforced():  # the broker learns of them after the controller has answered
            return set(acls) <= set(self._admin.describe_acls(query).result(30))

        wait_until(enforced, 30, f"the ACLs of {user}")

    @cached_property
    def _admin(self):
        return clients.connect(Settings(self.unguarded))


def _can_log_in(config):
    try:
        AdminClient({**config, "log_level": 0}).list_topics(timeout=15)
    except KafkaException:
        return False
    return True


def _write_certificates(folder):
    """A new authority's certificate, and a key store that it signed for loopback."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    # Python 3.13 verifies strictly: it wants the key identifiers and the authority's key usage.
    signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    ca = _certificate("test-ca", ca_key, ca_key, x509.BasicConstraints(True, None), signs_only)
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address(LOOPBACK))]
    certificate = _certificate("localhost", key, ca_key, x509.SubjectAlternativeName(hosts))
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "ca.pem").write_bytes(ca)
    (folder / "keystore.pem").write_bytes(private + certificate)
    return folder / "ca.pem", folder / "keystore.pem"


def _certificate(name, key, ca_key, *extensions):
    now = datetime.now(UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=test-ca"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False
        )
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=key is ca_key)
    return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
