"""The proxy's log: one line of JSON for each event, on standard error."""

import json
import logging
import traceback
from datetime import UTC, datetime

from ihtox_eval.wire.values import Json

logger = logging.getLogger(__name__)


def log_event(event: str, fields: Json | None = None, level: int = logging.INFO) -> None:
    document = {"event": event, **(fields or {})}
    logger.log(level, "%s", json.dumps(document), extra={"document": document})


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def describe_exception(error: BaseException) -> Json:
    """Its message is left out, since that could quote a prompt, a reply or a key."""
    frames = traceback.extract_tb(error.__traceback__, -10)
    return {
        "exception": type(error).__name__,
        "frames": [f"{frame.filename}:{frame.lineno}" for frame in frames],
    }


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": timestamp(record.created), "level": record.levelname.lower()}
        line |= getattr(record, "document", None) or {
            "event": "note",
            "logger": record.name,
            "detail": record.getMessage().partition("\n")[0],  # asyncio quotes objects below it
        }
        if record.exc_info and record.exc_info[1]:
            line |= describe_exception(record.exc_info[1])
        return json.dumps(line)


def start_logging() -> None:
    """The libraries' messages and warnings become JSON too."""
    (handler := logging.StreamHandler()).setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.INFO)
    logging.captureWarnings(True)
