"""Writes records whose header names are Latin-1, as a C program may and no Python client does."""

import asyncio

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy


class _Latin1(str):
    def encode(self, *_):
        return super().encode("latin-1")


def write_with_latin_headers(brokers, topic, value, headers):
    async def write():
        async with AIOKafkaProducer(bootstrap_servers=brokers) as producer:
            named = [(_Latin1(name), each) for name, each in headers]
            await producer.send_and_wait(topic, value, headers=named)

    with pytest.MonkeyPatch.context() as patch:
        for module in ("producer", "message_accumulator"):
            builder = f"aiokafka.producer.{module}.DefaultRecordBatchBuilder"
            patch.setattr(builder, _DefaultRecordBatchBuilderPy)
        asyncio.run(write())
