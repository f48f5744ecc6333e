"""What a model was asked and what it answered, fetched from the samples for some documents."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ihtox_eval.logs.lm_eval_samples import Row, arguments, read_rows, reply_of, sample_request
from ihtox_eval.prompts.checks import failed_check
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.results.runs.entries import Entry
from ihtox_eval.results.runs.samples import Document
from ihtox_eval.text.replies import Reply
from ihtox_eval.wire.messages import read_turn
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import as_list, as_text, decoded

# A samples file may have been written by anything.
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


@dataclass(frozen=True)
class Transcript:
    task: Entry
    row: Row

    @property
    def generated(self) -> bool:
        """False where the task scores given continuations."""
        if kind := self.task.config.output_type:
            return kind == "generate_until"
        given = (value for request in arguments(self.row) for value in request[1:])
        return any(isinstance(value, dict) for value in given)

    @cached_property
    def reply(self) -> Reply:
        """Where nothing was generated, its text lists the continuations' log-likelihoods."""
        return reply_of(self.row) if self.generated else Reply(self._likelihoods())

    @property
    def conversation(self) -> list[Turn]:
        """What the model was asked. Without messages, one turn with the text as it was sent."""
        with suppress(*_MALFORMED):
            asked = sample_request(self.row)
            if messages := asked.get("messages"):
                return [read_turn(message, "user") for message in messages]
            return [Turn("user", [as_text(asked["prompt"])])]
        first = next(iter(arguments(self.row)), [])
        return [Turn("user", [as_text(text) for text in first[:1]])]

    @property
    def prompt_fields(self) -> dict[str, Any]:
        """The tools, the format and the checks of a loop task's prompt."""
        doc = self.row.get("doc")
        fields = decoded(doc.get("row")) if isinstance(doc, dict) else None
        if not isinstance(fields, dict):
            return {}
        return {name: value for name, value in fields.items() if name not in ("prompt", "messages")}

    @property
    def target(self) -> str:
        return as_text(self.row.get("target")) if self.generated else ""

    @property
    def error(self) -> str:
        return as_text(self.row.get("error"))

    @property
    def failed_check(self) -> str | None:
        """Why it fails its prompt's checks. Plain lm-eval and release 0.2 do not store that."""
        if stored := self.row.get("failed_check"):
            return as_text(stored)
        with suppress(*_MALFORMED):
            return failed_check(Prompt.model_validate_json(self.row["doc"]["row"]), self.reply)
        return None

    @property
    def repairs(self) -> list[str]:
        return [as_text(repair) for repair in as_list(self.row.get("repairs") or [])]

    @property
    def repaired_at(self) -> list[tuple[str, int]]:
        """For each repair, the part of the reply and how much of it was kept, if that is stored."""
        with suppress(*_MALFORMED):
            return [(str(part), int(kept)) for part, kept in self.row["repaired_at"]]
        return []

    @property
    def why_ended(self) -> str:
        return as_text(self.row.get("why_ended"))

    def _likelihoods(self) -> str:
        row, target = self.row, str(self.row.get("target", ""))
        replies = row["resps"] if isinstance(row.get("resps"), list) else []
        scored = [
            (_log_likelihood(reply), str(asked[1]).strip() if len(asked) > 1 else "the whole text")
            for asked, reply in zip(arguments(row), replies, strict=False)
        ]
        lines = [f"{score:9.2f}  {text}" for score, text in scored]
        # Of several choices, the target is the right one's number, or its text.
        by_number = [place for place in range(len(scored)) if str(place) == target]
        by_text = [place for place, (_, text) in enumerate(scored) if text == target.strip()]
        # Where the choices are numbers themselves the two readings can disagree: mark neither.
        if len(scored) > 1 and len(right := {*by_number, *by_text}) == 1:
            lines[right.pop()] += "  (target)"
        return "\n".join(["log-likelihood of", *lines])


def read_transcripts(entry: Entry, documents: Sequence[Document]) -> list[Transcript]:
    """One for each of `documents`, which belong to the tasks of `entry`."""
    found = {}
    for task in entry.tasks:
        wanted = {document.row for document in documents if document.task == task.name}
        if not wanted or task.samples_path is None:
            continue
        for position, (_, row) in zip(
            range(max(wanted) + 1), read_rows(task.samples_path), strict=False
        ):
            if position in wanted:
                found[task.name, position] = Transcript(task, row)
    return [found[document.task, document.row] for document in documents]


def _log_likelihood(reply: object) -> float:
    while isinstance(reply, list) and reply:
        reply = reply[0]
    try:
        return float(str(reply))
    except ValueError:
        return float("nan")
