"""Publishing starts, events and requests, and reading what came of them."""

from tidegate.calls.asynchronous import AsyncHandle
from tidegate.client.asynchronous import AsyncClient
from tidegate.client.blocking import Client

__all__ = ["AsyncClient", "AsyncHandle", "Client"]
