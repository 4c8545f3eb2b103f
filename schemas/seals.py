"""What can be told of encrypted data without a key. `sealing` has the format, and the keys.

A sealed *value* is the JSON text `{"$sealed":"<base64>"}`. A sealed *message* is such a value of a
string. It stands inside an error's message or a reason, whose schemas allow only text.
"""

import re

OPENING = b'{"$sealed":"'
CLOSING = b'"}'

# The most JSON text that a sealed message holds: 1,024 characters of three bytes, in quotes.
MESSAGE_BYTES = 3074
MESSAGE_LENGTH = 4200  # and no such message is longer than this once it is sealed
MESSAGE = re.compile(r'\{"\$sealed":"[A-Za-z0-9+/]++={0,2}"\}')


def is_sealed(json: bytes) -> bool:
    return json.startswith(OPENING)


def hidden(text: str) -> str:
    """The text for a reader who cannot or must not open what is sealed in it."""
    return MESSAGE.sub("(encrypted)", text)
