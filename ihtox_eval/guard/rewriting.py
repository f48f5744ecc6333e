"""Writing a changed reply in its API's own events: the server's as far as they hold, then ours."""

from collections.abc import Iterable

from ihtox_eval.guard.calls import Call
from ihtox_eval.guard.runs import Run
from ihtox_eval.text.periods import shared_length
from ihtox_eval.text.replies import Reply
from ihtox_eval.wire.values import Json
from ihtox_eval.wire.writing import End, WritableStream, without

PARTS = ("reasoning", "text")


class Rewriting:
    """Goes on from the first `sent` chunks of `call`, which the client has already."""

    def __init__(self, call: Call, sent: int = 0) -> None:
        self.view = call.api.stream()
        """The reply as the client has it, once it has been sent the `chunks`."""
        self.chunks: list[Json] = []
        self._call, self._unsent = call, list[tuple[Run, str]]()
        for run in call.runs:
            had, sent = min(sent, len(run.pieces)), max(sent - len(run.pieces), 0)
            if had:
                self.view.add(_without_counts(run.chunk_with("".join(run.pieces[:had]))))
            if had < len(run.pieces):
                self._unsent.append((run, "".join(run.pieces[had:])))

    def add_text(self, new: dict[str, str], source: WritableStream) -> None:
        """More reasoning and text, by part."""
        if self._unsent:
            new = self._keep_own_chunks(dict(new))
        for part in PARTS:
            if new[part]:
                self._write(self.view.write_text(part, new[part], source))

    def _keep_own_chunks(self, new: dict[str, str]) -> dict[str, str]:
        """Write those that `new` starts with, for their signatures and ids. Returns the rest."""
        unsent, self._unsent = self._unsent, []
        closers: list[Json] = []  # they wait, since the text that they close may yet go on
        calls, is_over = len(self.view.raw_calls), False
        for run, pieces in unsent:
            said = {part: getattr(run.delta, part) or "" for part in PARTS}
            said |= {run.part: pieces} if run.can_grow and run.part in PARTS else {}
            if run.has_ended:
                break
            is_begun = all(call.number < calls for call in run.delta.calls)
            if run.delta.calls and is_begun and not any(said.values()):
                self._write([run.chunk_with(pieces)])
            elif is_over or not (is_begun or self._call.has_provider_work):
                is_over = True
            elif run.closes_text:
                closers.append(run.chunk_with(pieces))
            elif all(new[part].startswith(said[part]) for part in PARTS):
                self._write([*closers, run.chunk_with(pieces)])
                new, closers = {part: new[part][len(said[part]) :] for part in PARTS}, []
            else:
                is_over = True
                if run.can_grow and (kept := _shared_start(pieces, new.get(run.part, ""))):
                    self._write([*closers, run.chunk_with(kept)])
                    new[run.part] = new[run.part][len(kept) :]
        return new

    def finish(self, reply: Reply, raw_calls: list[Json], end: End, source: WritableStream) -> None:
        """Write what the client lacks of `reply`, and its end."""
        had = self.view.streamed_turn().reply() or Reply()
        self.add_text({p: getattr(reply, p)[len(getattr(had, p)) :] for p in PARTS}, source)
        made = list(zip(reply.tool_calls, raw_calls, strict=False))
        if not self._call.has_provider_work:
            for call, raw in made[len(self.view.raw_calls) :]:
                self._write(self.view.write_call(call, raw, source))
        self._write(self.view.write_end(end, source), with_counts=True)

    def _write(self, chunks: Iterable[Json], with_counts: bool = False) -> None:
        for chunk in chunks:
            self.chunks.append(chunk if with_counts else _without_counts(chunk))
            self.view.add(self.chunks[-1])


def _without_counts(chunk: Json) -> Json:
    """Those that we ask for in each chunk hold only for one attempt."""
    return without(chunk, "usage", "timings")


def _shared_start(first: str, second: str) -> str:
    return first[: shared_length(first, second)]
