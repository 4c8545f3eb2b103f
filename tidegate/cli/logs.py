"""The log of a long-running command, on standard error."""

import logging
from datetime import UTC, datetime

from tidegate.cli.terminal import json_text, printable
from tidegate.monitoring.tracing import trace_ids


class TextLines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        name = record.name.removeprefix("tidegate.")
        return f"{self.formatTime(record, '%H:%M:%S')} {name}: {level}{printable(record.message)}"

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), lines=True)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **trace_ids(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json_text(line)


def start_logging(as_json: bool = False, level: int = logging.INFO) -> None:
    """An app that has set up logging when it was imported keeps its own handlers."""
    if not logging.root.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(JsonLines() if as_json else TextLines())
        logging.root.addHandler(handler)
    logging.getLogger("tidegate").setLevel(level)
