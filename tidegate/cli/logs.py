"""The log of a long-running command, on standard error."""

import logging
from datetime import UTC, datetime

from tidegate.cli.origins import is_library
from tidegate.cli.terminal import json_text, printable
from tidegate.interface.tracing import trace_ids

LEVELS = ("debug", "info", "warning", "error", "critical")


def _run_of(record: logging.LogRecord) -> dict[str, object]:
    """What a worker adds to each record that is made in a body or a step."""
    found = vars(record)
    return {name: found[name] for name in ("workflow", "run_id", "step") if name in found}


class TextLines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        name = record.name.removeprefix("tidegate.")
        if run := " ".join(str(each) for each in _run_of(record).values() if each is not None):
            name += f" [{run}]"
        return printable(f"{self.formatTime(record, '%H:%M:%S')} {name}: {level}{record.message}")

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), lines=True)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            # `extra=` can put any object under these names.
            **{name: None if it is None else str(it) for name, it in _run_of(record).items()},
            **trace_ids(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json_text(line)


class _NoChatter(logging.Filter):
    """Libraries are heard from warnings up, unless their logger was given a level of its own."""

    def __init__(self, app_package: str) -> None:
        super().__init__()
        self._own = ("tidegate", app_package)

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING or record.name.partition(".")[0] in self._own:
            return True
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger is not None and logger is not logging.root:
            if logger.level:
                return True
            logger = logger.parent
        return not is_library(record.pathname)


def start_logging(as_json: bool = False, level: str = "info", app_spec: str = "") -> None:
    """An app that has set up logging when it was imported keeps its handlers and its own levels.

    `app_spec` tells the app's own package from the libraries that it may be installed among.
    """
    if not logging.root.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(JsonLines() if as_json else TextLines())
        handler.addFilter(_NoChatter(app_spec.partition(":")[0].partition(".")[0]))
        logging.root.addHandler(handler)
        logging.root.setLevel(level.upper())
    logging.getLogger("tidegate").setLevel(level.upper())
