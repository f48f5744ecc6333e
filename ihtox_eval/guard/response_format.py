"""Checking a repaired reply against the request's `response_format`.

A pattern or nested alternatives can make a schema's check take for ever, and Python's `re` blocks
every thread while it runs. So this file is also a program, whose process can be ended. It reads a
value and a schema, and exits 0 if they fit.
"""

import faulthandler
import json
import subprocess
import sys
from typing import Any

from ihtox_eval.wire.values import Json

SECONDS = 2
_STARTING_SECONDS = 20  # on a machine under load
_GRAMMARS = (
    *("grammar", "json_schema", "regex", "ebnf", "structured_outputs"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)


def wants_json(request: Json) -> bool:
    return (request.get("response_format") or {}).get("type") in ("json_object", "json_schema")


def has_grammar(request: Json) -> bool:
    """Servers start a grammar afresh after a prefill, and we cannot check one as we can JSON."""
    kind = (request.get("response_format") or {}).get("type", "text")
    return any(map(request.get, _GRAMMARS)) or not (kind == "text" or wants_json(request))


def json_in(text: str, request: Json, by_schema: bool) -> str | None:
    """The JSON that `text` starts with, if it is what the request's format asks for."""
    wanted, start = request["response_format"], len(text) - len(text.lstrip())
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError):
        return None
    holder = wanted["json_schema"] if isinstance(wanted.get("json_schema"), dict) else wanted
    if by_schema and holder.get("schema") and not fits(value, holder["schema"]):
        return None
    return text[:end] if text[end:].strip() else text


def fits(value: Any, schema: Any) -> bool:
    """False too if the schema is wrong, or the check takes too long."""
    command = [sys.executable, "-P", "-m", __name__]
    given = json.dumps([value, schema]).encode()
    try:
        run = subprocess.run(command, input=given, capture_output=True, timeout=_STARTING_SECONDS)
    except (subprocess.TimeoutExpired, OSError):
        return False
    return run.returncode == 0


if __name__ == "__main__":
    from ihtox_eval.prompts.schemas import misfit

    # Its timer needs no interpreter lock, and also ends a check whose parent has gone.
    faulthandler.dump_traceback_later(SECONDS, exit=True)
    sys.exit(misfit(*json.load(sys.stdin.buffer)) is not None)
