"""A suite's output folder: which results it holds, and under which settings they were made."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import ValidationError

from ihtox_eval.engines.model_signature import Ask, is_recognized, sign
from ihtox_eval.engines.request import Request, key_of
from ihtox_eval.errors import InputError
from ihtox_eval.io.files import cannot_write, write_atomic
from ihtox_eval.io.reading import read_text
from ihtox_eval.logs.lm_eval_samples import arguments, read_rows, reply_of
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.results.runs import load_run
from ihtox_eval.results.runs.suite_record import SuiteRecord
from ihtox_eval.suite.journal import Journal
from ihtox_eval.text.replies import Ending, Reply

_DRAFT = ".unfinished"
_RESULT_FILE = re.compile(r"(results|samples_.+)_\d{4}-\d\d-\d\dT[\d.-]+\.jsonl?(\.gz)?")


class SuiteFolder:
    """DIR/suite.json, and one folder DIR/<variant>/<task> for each finished task."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path / "suite.json"
        self._record = self._read()

    @property
    def started(self) -> datetime:
        """The local time of the first run into this folder."""
        return self._record.started

    @property
    def baseline(self) -> str | None:
        """The name of a claimed variant that has no remedy."""
        plain = Variant.baseline().model_dump(mode="json")
        plain["resolved_heads"] = []
        return next((name for name, own in self._record.variants.items() if own == plain), None)

    def is_done(self, variant: str, task: str) -> bool:
        """Whether it has results, and none of their requests failed."""
        if not self.has_results(f"{variant}/{task}"):
            return False
        try:
            return not any(root.failures for root in load_run(self._path / variant / task).roots)
        except InputError:  # the report will say what is damaged
            return True

    def journal(self, variant: str, task: str) -> Journal:
        """Of this step under the claimed settings, and no others."""
        record = self._record
        key = key_of(record.settings, record.variants[variant], record.tasks[task])
        return Journal(self._path / ".replies" / f"{variant}-{task}-{key[:16]}.jsonl")

    def untouched_replies(self, variant: str, task: str) -> dict[str, Reply]:
        """Those of a finished step, by `Request.document_key`.

        The stuck ones must be among them. Asking for those again would be a second chance, which
        would count as a remedy's gain.
        """
        found = {}
        for path in (self._path / variant / task).glob("samples_*.jsonl"):
            with suppress(InputError):  # the report will say what is damaged
                for _, row in read_rows(path):
                    reply = replace(reply_of(row), repairs=tuple(row.get("repairs", ())))
                    # A server's own loop detector may leave an error in place of the text.
                    is_lost = reply.ending is Ending.REPETITION and not reply.whole_text
                    if not (is_lost or reply.ending in (Ending.ERROR, Ending.UNKNOWN)):
                        context, settings = arguments(row)[0]
                        found[Request(context, settings, doc=row["doc"]).document_key] = reply
        return found

    def check(self, settings: Mapping[str, Any], *, partial: bool = False) -> None:
        """Refuse if results were made under other settings. `partial`: these are not yet all."""
        if self.has_results():
            old = {k: v for k, v in self._record.settings.items() if k in settings or not partial}
            self._compare("other settings", old, settings, "Choose another folder with -o")

    def check_model(self, ask: Ask) -> None:
        """Refuse if a server now answers otherwise than it did for the replies that are here."""
        signature = self._record.signature
        if not (signature and (self.has_results() or any(self._path.glob(".replies/*")))):
            self._record.signature = sign(ask)
        elif not is_recognized(ask, signature):
            raise InputError(
                f"{self._path} holds results of a model that answered our test prompts otherwise "
                "than the server does now. Choose another folder with -o. If it is the same model, "
                "on a server that never repeats itself, add --model-args probe=false."
            )

    def claim(
        self,
        settings: Mapping[str, Any],
        variants: Mapping[str, dict[str, Any]],
        tasks: Mapping[str, dict[str, Any]],
        not_applicable: Mapping[str, str],
    ) -> None:
        """Record what is about to run, unless it contradicts a result that is here."""
        self.check(settings)
        record = self._record
        for name, new in variants.items():
            for old_name in {name, *(n for n in record.variants if n.lower() == name.lower())}:
                if self.has_results(f"{old_name}/*"):
                    remedy = f"Rename the variant, or delete {self._path / old_name}"
                    old = record.variants.get(old_name, {})
                    self._compare(f"another variant {old_name!r}", old, new, remedy)
        for name, new in tasks.items():
            if self.has_results(f"*/{name}"):
                remedy = f"Choose another folder with -o, or delete {self._path / '*' / name}"
                self._compare(f"another form of {name}", record.tasks.get(name, {}), new, remedy)
        record.settings = dict(settings)
        record.variants |= variants
        record.tasks |= tasks
        reasons = record.not_applicable | dict(not_applicable)
        record.not_applicable = {name: why for name, why in reasons.items() if name not in variants}
        write_atomic(self._file, record.model_dump_json(indent=2) + "\n")

    @contextmanager
    def saving(self, variant: str, task: str) -> Iterator[Path]:
        """A hidden folder to write into, which becomes the result in one step."""
        draft, target = self._path / _DRAFT, self._path / variant / task
        shutil.rmtree(draft, ignore_errors=True)  # a killed run's
        draft.mkdir()
        try:
            yield draft
            for file in draft.iterdir():
                with file.open("ab") as written:
                    os.fsync(written.fileno())
            target.parent.mkdir(exist_ok=True)
            if target.exists():
                _replace_results(draft, target)
            else:
                draft.replace(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def has_results(self, pattern: str = "*/*") -> bool:
        return any(self._path.glob(f"{pattern}/results_*.json"))

    def _compare(
        self, what: str, old: Mapping[str, Any], new: Mapping[str, Any], remedy: str
    ) -> None:
        if changes := list(_changes(old, json.loads(json.dumps(new)))):
            raise InputError(
                f"{self._path} holds results of {what}: {'; '.join(changes)}. {remedy}."
            )

    def _read(self) -> SuiteRecord:
        if not self._file.exists():
            if self.has_results("**"):
                raise InputError(
                    f"{self._path} holds results but no suite.json, so their settings are "
                    "unknown. Choose another folder with -o."
                )
            return SuiteRecord(format="ihtox-suite", version=1, settings={}, variants={}, tasks={})
        try:
            return SuiteRecord.model_validate_json(read_text(self._file))
        except ValidationError as error:
            complaint = InputError.from_validation(f"Cannot resume from {self._file}", error)
            raise InputError(f"{complaint} Choose another folder with -o.") from None


def _replace_results(draft: Path, target: Path) -> None:
    """The new files go in before the old ones go, and a user's own files stay."""
    old = [file for file in target.iterdir() if _RESULT_FILE.fullmatch(file.name)]
    # Samples first, since a results file is what marks a step as done.
    for file in sorted(draft.iterdir(), reverse=True):
        file.replace(target / file.name)
    for file in sorted(old):
        file.unlink()


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], within: str = "") -> Iterator[str]:
    for key in {**old, **new}:
        before, now = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(now, dict) and before.keys() == now.keys():
            yield from _changes(before, now, f"{within}{key}.")
        elif before != now:
            yield f"{within}{key} was {before!r}, is now {now!r}"


@contextmanager
def open_folder(path: Path) -> Iterator[SuiteFolder]:
    """The folder, for this process alone. The system frees the lock if the process is killed."""
    lock = FileLock(path / ".lock", timeout=0)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another suite is writing to {path}. Wait for it, or choose another folder with -o."
        ) from None
    except OSError as error:
        raise cannot_write(path, error) from None
    try:
        yield SuiteFolder(path)
    finally:
        lock.release()
