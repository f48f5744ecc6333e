"""What to group a record by: any of its fields, or its model, day or prompt wherever they are."""

import hashlib
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime

from ihtox_eval.logs.fields import follow, plain_name
from ihtox_eval.logs.logged_requests import history_of
from ihtox_eval.wire.values import Json, ShapeError, as_text, first_of

_INSIDE = ("", "message.", "response.", "response.body.", "request.", "result.message.", "output.")
_USUAL = {
    "model": (
        *(f"{inside}model" for inside in (*_INSIDE, "eval.", "adapter_spec.")),
        *("model_id", "model_name", "modelVersion", "model_version", "provided_model_name"),
    ),
    "day": (
        *("timestamp", "created_at", "createdAt", "start_time", "startTime", "started_at"),
        *(f"{inside}created" for inside in (*_INSIDE, "eval.")),
        *("createTime", "tstamp", "time", "ts", "date", "datetime", "response.created_at"),
        "result.request_datetime",
    ),
    "prompt": ("request.prompt", "arguments.gen_args_0.arg_0", "question", "instruction"),
}
_IDS = ("custom_id", "prompt_id", "request_id", "id", "task_id", "uuid", "response.id")
_MAX_CHARACTERS = 200
_TIME_OF_DAY = re.compile(r"[\sT,]+\d?\d:\d\d")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def label(name: str, records: Sequence[Json]) -> str | None:
    """The value of `name` in the first of `records` that has it: a record, then those around it."""
    for record in filter(None, records):
        value = _own(record, name)
        if value is None and name in _USUAL:
            value = first_of(record, _USUAL[name])
            if name == "day" and value is not None:
                value = _day(value)
            if name == "prompt" and value is None:
                asked = (
                    turn.texts for turn in history_of(record) if turn.role in ("user", "human")
                )
                value = "\n".join(next(asked, ())) or record.get("input")
        if value is not None and value != "":
            return _shortened(str(value) if isinstance(value, date) else as_text(value))
    return None


def id_of(record: Json) -> str | int | None:
    """What the log itself calls a record."""
    value = first_of(record, _IDS)
    if isinstance(value, str):
        return _shortened(value)
    return value if isinstance(value, int) else None


def _own(record: Json, name: str) -> object:
    if name in record or name in _USUAL:
        return record.get(name)
    try:
        first, *others = (value for _, value in follow(record, name))
    except ShapeError:
        return record.get(plain_name(name))
    return first if all(value == first for value in others) else [first, *others]


def _day(value: object) -> str:
    """The day in UTC. A time without a zone is taken as it stands."""
    text = str(value).strip()
    try:
        if _DATE.match(text):
            time = datetime.fromisoformat(text)
            return str((time.astimezone(UTC) if time.tzinfo else time).date())
        seconds = float(text)
        while 1e11 < seconds < 1e21:  # milli-, micro- or nanoseconds
            seconds /= 1000
        if seconds > 1e8:
            return str(datetime.fromtimestamp(seconds, UTC).date())
    except (ValueError, OverflowError, OSError):
        # Whether 01/02 is in January need not be known to group by it.
        return _TIME_OF_DAY.split(text)[0]
    return "(a number that is no Unix time)"


def _shortened(text: str) -> str:
    """Long prompts that start alike stay apart by a hash."""
    if len(text) <= _MAX_CHARACTERS:
        return text
    digest = hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()
    return f"{text[:_MAX_CHARACTERS]}… #{digest[:8]}"
