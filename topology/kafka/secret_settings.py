"""Tells which Kafka settings hold secrets. Importing it does not load a Kafka client."""

import re

_SECRET = re.compile(r"password|secret|passphrase|jaas|pem$|\.key$|\.config$|user\.info|token$")


def is_secret(name: str) -> bool:
    return _SECRET.search(name) is not None
