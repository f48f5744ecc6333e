"""Reading a file of prompts, or the requests in a log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ihtox_eval.errors import InputError
from ihtox_eval.io.reading import source_name
from ihtox_eval.logs.documents import Value
from ihtox_eval.logs.fields import Json, ShapeError
from ihtox_eval.logs.lists import known_list
from ihtox_eval.logs.prompt_fields import CHECKS, EXTRAS, PROMPTS, VAGUE, WRAPPERS, known_name
from ihtox_eval.logs.prompt_rows import LATER_TURNS, to_prompt
from ihtox_eval.prompts.chat import is_message
from ihtox_eval.prompts.harnesses import harness_request
from ihtox_eval.prompts.prompt import MAX_DEPTH, Prompt
from ihtox_eval.prompts.sources import read_records
from ihtox_eval.prompts.transcripts import Transcripts

logger = logging.getLogger(__name__)

MAX_PROMPTS = 100_000
MAX_PROMPT_CHARACTERS = 5_000_000
_LISTS = (
    *("prompts", "requests", "questions", "data", "results", "records", "rows", "items"),
    *("examples", "samples", "logs"),
)


def read_prompts(path: Path) -> list[tuple[int, Prompt]]:
    """Each prompt, after the number of its line. A bad row raises InputError."""
    reader = _Reader(source_name(path))
    for value in read_records(path):
        reader.read(value)
    prompts = reader.finish()
    if not prompts:
        raise InputError(f"{reader.name} holds no prompts.")
    if LATER_TURNS in reader.unused:
        logger.warning(
            "%s: only the first of a question's turns is asked, since the others follow on the "
            "model's own answer. To ask those, write each as 'messages'.",
            reader.name,
        )
    if settings := reader.unused - {LATER_TURNS}:
        logger.warning(
            "%s sets %s. These are not used: the command's flags decide how to decode.",
            reader.name,
            ", ".join(sorted(settings)),
        )
    return prompts


class _Reader:
    def __init__(self, name: str) -> None:
        self.name = name
        self.unused: set[str] = set()
        self._prompts: list[tuple[int, Prompt]] = []
        self._transcripts = Transcripts()
        self._filters: dict[str, object] = {}

    def read(self, value: Value) -> None:
        with self._naming(value.line):
            items = _items(value.value)
            if items is None:
                self._read(value.line, value.value, value.document)
        for number, item in enumerate(items or (), start=1):
            with self._naming(value.line, f", item {number}"):
                self._read(value.line, item, value.line)

    def finish(self) -> list[tuple[int, Prompt]]:
        for line, messages in self._transcripts.conversations():
            with self._naming(line):
                if len(messages) > 1 and all(message["role"] == "user" for message in messages):
                    raise ValueError(
                        "these user messages could be one conversation or several prompts. Write "
                        'each prompt as {"messages": [...]}'
                    )
                self._add(line, {"messages": messages})
        return sorted(self._prompts, key=lambda found: found[0])

    def _read(self, line: int, record: Any, document: int) -> None:
        if isinstance(record, str | list):
            record = {"prompt": record}
        for part in record.values() if isinstance(record, dict) else [record]:
            if isinstance(part, ShapeError):
                raise part
        if not isinstance(record, dict):
            raise ValueError("a row should be an object or a text")
        if self._is_repeat(record) or self._transcripts.take(line, record, document):
            return
        if (request := harness_request(record)) is not None:
            self._add(line, request)

    def _is_repeat(self, record: Json) -> bool:
        """lm-eval writes each document once for each filter."""
        if not record.keys() >= {"doc_id", "doc", "filter"}:
            return False
        identity = ascii((record["doc_id"], record.get("doc_hash")))
        return bool(self._filters.setdefault(identity, record["filter"]) != record["filter"])

    def _add(self, line: int, request: Json) -> None:
        if len(self._prompts) == MAX_PROMPTS:
            raise ValueError(f"over the limit of {MAX_PROMPTS:,} prompts. Split the file")
        prompt = to_prompt(request, self.unused)
        if len(prompt.to_json()) > MAX_PROMPT_CHARACTERS:
            raise ValueError(f"over the limit of {MAX_PROMPT_CHARACTERS:,} characters a prompt")
        self._prompts.append((line, prompt))

    @contextmanager
    def _naming(self, line: int, item: str = "") -> Iterator[None]:
        place = f"{self.name}, line {line}{item}"
        try:
            yield
        except ValidationError as error:
            raise InputError.from_validation(place, error) from error
        except ValueError as error:
            raise InputError(f"{place}: {error}.") from error
        except RecursionError as error:
            raise InputError(f"{place}: nested deeper than {MAX_DEPTH} levels.") from error
        except (AttributeError, LookupError, TypeError) as error:
            raise InputError(f"{place}: a request in a layout that is not known.") from error


def _items(record: Any) -> list[Any] | None:
    """The rows that a list or a wrapper holds. None if `record` is a row itself."""
    if isinstance(record, list):
        return None if any(map(is_message, record)) else record
    if not isinstance(record, dict):
        return None
    if (key := known_list(record)) == "trajectory":  # SWE-agent
        return [{"messages": record["history"]} if record.get("history") else {"output": "steps"}]
    names = {known_name(name) or name for name in record if name not in _LISTS}
    if key is None and names.isdisjoint((*PROMPTS, *VAGUE, *WRAPPERS)):
        key = next((key for key in _LISTS if _holds_rows(key, record.get(key))), None)
        if key and names & {*CHECKS, *EXTRAS}:
            raise ValueError(f"checks, tools and system prompts go in each item of {key!r}")
    return list(record[key]) if key else None


def _holds_rows(key: str, items: Any) -> bool:
    """Under a key such as `samples`, bare texts are more likely responses."""
    if not isinstance(items, list) or not items:
        return False
    return key in ("prompts", "questions") or isinstance(items[0], dict)
