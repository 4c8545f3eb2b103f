"""Turns the settings of Kafka's Java client into librdkafka's."""

import re

from tidegate.topology.kafka.secret_settings import is_secret

_RENAMED = {
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "max.request.size": "message.max.bytes",
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
}
# These tune the Java client's own machinery, or describe a store that is translated below.
_WITHOUT_EFFECT = {
    "buffer.memory",
    "default.api.timeout.ms",
    "key.deserializer",
    "key.serializer",
    "max.block.ms",
    "receive.buffer.bytes",
    "send.buffer.bytes",
    "ssl.keystore.type",
    "ssl.truststore.password",
    "ssl.truststore.type",
    "value.deserializer",
    "value.serializer",
}
_REFUSED = {
    "sasl.client.callback.handler.class": "names Java code: use librdkafka's sasl.* settings",
    "sasl.login.callback.handler.class": "names Java code: use sasl.oauthbearer.method=oidc",
    "ssl.enabled.protocols": "is Java's alone: remove it, and OpenSSL picks the TLS version",
    "ssl.protocol": "is Java's alone: remove it, and OpenSSL picks the TLS version",
}
_JAVA_ONLY = {*_RENAMED, *_WITHOUT_EFFECT, *_REFUSED, "sasl.jaas.config", "ssl.truststore.location"}
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_JAAS_OPTION = re.compile(r"""(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))""")


class Untranslatable(Exception):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name} {cause}")
        self.name = name


def translated(settings: dict[str, str]) -> dict[str, str]:
    """Backslashes are escapes only in a file that is Java's."""
    is_java = any(_is_javas(name, value) for name, value in settings.items())
    ours = {
        _RENAMED.get(name, name): _unescaped(value) if is_java else value
        for name, value in settings.items()
    }
    for name in _REFUSED.keys() & ours.keys():
        raise Untranslatable(name, _REFUSED[name])
    if "sasl.jaas.config" in ours:
        ours = _login(ours.pop("sasl.jaas.config")) | ours
    _translate_stores(ours)
    if ours.get("ssl.endpoint.identification.algorithm") == "":
        ours["ssl.endpoint.identification.algorithm"] = "none"
    return {
        name: _pem(value) if name.endswith(".pem") else value
        for name, value in ours.items()
        if name not in _WITHOUT_EFFECT
    }


def _is_javas(name: str, value: str) -> bool:
    """Java escapes each colon and equals sign. In a secret, such a backslash tells nothing."""
    if name.endswith("user.info"):
        return value.partition(":")[0].endswith("\\")
    return name in _JAVA_ONLY or (not is_secret(name) and re.search(r"\\[:=]", value) is not None)


def _unescaped(text: str) -> str:
    def meaning(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:], 16)) if len(code) == 5 else _ESCAPES.get(code, code)

    # Java spells a character beyond U+FFFF as two escapes, which the round trip joins.
    halves = re.sub(r"\\(u[0-9a-fA-F]{4}|.)", meaning, text)
    return halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _login(jaas: str) -> dict[str, str]:
    options = {name: "".join(value) for name, *value in _JAAS_OPTION.findall(jaas)}
    if not re.search(r"(Plain|Scram)LoginModule", jaas) or set(options) != {"username", "password"}:
        raise Untranslatable(
            "sasl.jaas.config",
            "can be used only with PlainLoginModule or ScramLoginModule, a username and a "
            "password: replace it with librdkafka's sasl.* settings",
        )
    return {f"sasl.{name}": _unescaped(value) for name, value in options.items()}


def _translate_stores(settings: dict[str, str]) -> None:
    if trusted := settings.pop("ssl.truststore.location", None):
        if _store_type(trusted, settings.get("ssl.truststore.type")) != "PEM":
            raise Untranslatable(
                "ssl.truststore.location",
                "is a Java trust store: export its certificates with `keytool -list -rfc "
                "-keystore FILE > ca.pem`, and set ssl.ca.location=ca.pem in its place",
            )
        settings.setdefault("ssl.ca.location", trusted)
    if own := settings.get("ssl.keystore.location"):
        kind = _store_type(own, settings.get("ssl.keystore.type"))
        if kind == "JKS":
            raise Untranslatable(
                "ssl.keystore.location",
                "is a JKS key store: convert it with `keytool -importkeystore -srckeystore FILE "
                "-destkeystore client.p12 -deststoretype PKCS12`, and name that",
            )
        if kind == "PEM":
            del settings["ssl.keystore.location"]
            settings.setdefault("ssl.key.location", own)
            settings.setdefault("ssl.certificate.location", own)


def _store_type(location: str, declared: str | None) -> str:
    return (declared or location.rpartition(".")[2]).upper()


def _pem(text: str) -> str:
    """Continuation lines lose their breaks, and OpenSSL needs those around the markers."""
    text = text.replace("\\n", "\n")
    if "\n" in text:
        return text
    return re.sub(r"\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*", r"\n\1\n", text).lstrip()
