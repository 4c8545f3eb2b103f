"""One broker for a whole test run, started when the first test asks for it.

pytest's main process owns it, so under xdist it outlives any worker that finishes or crashes.
"""

import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from xmlrpc.client import ServerProxy
from xmlrpc.server import SimpleXMLRPCServer

from tidegate.infra.broker import Broker


class SharedBroker:
    def __init__(self):
        self._cleanup = ExitStack()
        self._broker = None
        self._url = None

    def address(self):
        if self._broker is None:
            folder = self._cleanup.enter_context(tempfile.TemporaryDirectory("-tidegate-kafka"))
            self._broker = Broker(data_dir=Path(folder))
            self._cleanup.callback(self._broker.kill)
        self._broker.start()
        return self._broker.address

    def url(self):
        """Where other processes can ask, with `address_from`. They are answered one at a time."""
        if self._url is None:
            server = SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False)
            server.register_function(self.address)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            self._cleanup.enter_context(server)
            self._cleanup.callback(server.shutdown)
            self._url = f"http://127.0.0.1:{server.server_address[1]}"
        return self._url

    def close(self):
        self._cleanup.close()


def address_from(url):
    with ServerProxy(url) as owner:
        return owner.address()
