"""Publishing starts, events and requests, and reading what came of them."""

from tidegate.client.asynchronous import AsyncClient
from tidegate.client.blocking import Client
from tidegate.interface.asynchronous import AsyncHandle

__all__ = ["AsyncClient", "AsyncHandle", "Client"]
