"""What a model was asked and what it answered, fetched from the samples for a few documents."""

from collections.abc import Sequence
from dataclasses import dataclass

from ihtox_eval.logs.lm_eval_samples import Row, arguments, read_rows, response
from ihtox_eval.results.runs.entries import Entry
from ihtox_eval.results.runs.samples import Document


@dataclass(frozen=True)
class Transcript:
    prompt: str
    answer: str
    generated: bool
    """False where `answer` lists the log-likelihoods of given continuations."""
    target: str = ""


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
                found[task.name, position] = _transcript(task, row)
    return [found[document.task, document.row] for document in documents]


def _is_generated(task: Entry, row: Row) -> bool:
    if task.config.output_type:
        return task.config.output_type == "generate_until"
    return any(isinstance(value, dict) for request in arguments(row) for value in request[1:])


def _transcript(task: Entry, row: Row) -> Transcript:
    requests = arguments(row)
    prompt = str(requests[0][0]) if requests and requests[0] else ""
    target = str(row.get("target", ""))
    if _is_generated(task, row):
        return Transcript(prompt, response(row), generated=True, target=target)
    replies = row["resps"] if isinstance(row.get("resps"), list) else []
    scored = [
        (_log_likelihood(reply), str(request[1]).strip() if len(request) > 1 else "the whole text")
        for request, reply in zip(requests, replies, strict=False)
    ]
    lines = [f"{score:9.2f}  {text}" for score, text in scored]
    # Of several choices, the target is the right one's number, or its text.
    by_number = [place for place in range(len(scored)) if str(place) == target]
    by_text = [place for place, (_, text) in enumerate(scored) if text == target.strip()]
    # Where the choices are numbers themselves the two readings can disagree: mark neither.
    if len(scored) > 1 and len(right := {*by_number, *by_text}) == 1:
        lines[right.pop()] += "  (target)"
    return Transcript(prompt, "\n".join(["log-likelihood of", *lines]), generated=False)


def _log_likelihood(reply: object) -> float:
    while isinstance(reply, list) and reply:
        reply = reply[0]
    try:
        return float(str(reply))
    except ValueError:
        return float("nan")
