"""The tenants' app, on a node that is killed just before an erasure's first clear round ends."""

import os
import signal

from tests.support.tenant_app import app
from tidegate.processors.handlers import HANDLERS
from tidegate.processors.requests.erase import on_erased
from tidegate.schemas.commands import Erased

__all__ = ["app"]


def _on_erased(turn, command):
    erasure = turn.erasures[command.to]
    if (erasure.step, erasure.missing) == ("clear", 1):
        os.kill(os.getpid(), signal.SIGKILL)
    on_erased(turn, command)


HANDLERS[Erased] = _on_erased
