"""Checking a value against a client's schema, in a process that can be ended.

A pattern or nested alternatives can make the check take for ever, and Python's `re` blocks every
thread while it runs. As a program, this reads the value and the schema, and exits 0 if they fit.
"""

import faulthandler
import json
import subprocess
import sys
from typing import Any

from ihtox_eval.prompts.schemas import misfit

SECONDS = 2
_STARTING_SECONDS = 20  # on a machine under load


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
    # Its timer needs no interpreter lock, and also ends a check whose parent has gone.
    faulthandler.dump_traceback_later(SECONDS, exit=True)
    sys.exit(misfit(*json.load(sys.stdin.buffer)) is not None)
