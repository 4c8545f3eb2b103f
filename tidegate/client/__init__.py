"""Publishing starts, events and requests, and reading what came of them."""

from tidegate.client.asynchronous import AsyncClient, AsyncHandle
from tidegate.client.blocking import Client

__all__ = ["AsyncClient", "AsyncHandle", "Client"]
