"""A record's headers, whatever its producer put in their names."""

import gc
from operator import methodcaller
from typing import Any

from confluent_kafka import Message

# It returns a result and sets an error. Python checks for that here, but not in a hot direct call.
_parse = methodcaller("headers")


def headers_of(message: Message) -> list[tuple[str, bytes | None]]:
    """Those whose names are UTF-8. Kafka takes any bytes as a name.

    For any other name, confluent-kafka raises once, and from then on gives a pair that lacks its
    first item. Reading that item crashes the interpreter. The collector's view skips it.
    """
    try:
        pairs: Any = _parse(message)
    except SystemError:
        pairs = message.headers()
    return [pair for pair in pairs if len(gc.get_referents(pair)) == 2] if pairs else []
