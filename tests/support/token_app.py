"""The clients' app, logging in by a callback, as with MSK's IAM. The broker checks no signature."""

import json
import os
import time
from base64 import urlsafe_b64encode

from tests.support import client_app


def token(_config):
    now = int(time.time())
    parts = ({"alg": "none"}, {"sub": "me", "iat": now, "exp": now + 3600})
    encoded = (urlsafe_b64encode(json.dumps(each).encode()).decode() for each in parts)
    return "".join(f"{each.rstrip('=')}." for each in encoded), now + 3600


def login():
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "OAUTHBEARER",
        "oauth_cb": token,
    }


def make_app(name):
    return client_app.make_app(name, kafka_config=login)


app = make_app(os.environ.get("TIDEGATE_TEST_APP", "token"))
