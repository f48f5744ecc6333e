"""The transcripts of coding agents, which spread one turn over several lines among other events."""

from ihtox_eval.logs.fields import Json, first_of
from ihtox_eval.text.replies import ToolCall
from ihtox_eval.wire.messages import Turn, as_text, error_of, read_turn

_CLAUDE_MARKS = {"sessionId", "session_id", "parentUuid", "leafUuid", "messageId"}
# Those that may open a transcript. Once it is known as one, all others are passed over too.
_CLAUDE_EVENTS = {
    *("system", "summary", "queue-operation", "progress", "attachment", "file-history-snapshot"),
    *("permission-mode", "mode", "custom-title", "ai-title", "last-prompt", "agent-setting"),
}
_CODEX_LINES = ("session_meta", "turn_context", "event_msg", "response_item", "compacted")


class Agents:
    """Reads the lines of one file, and remembers whose they are and what Codex says only once."""

    def __init__(self) -> None:
        self.context: Json = {}
        """The model and session of the lines to come."""
        self._agent = ""
        self._step = 0
        self._turn: Turn | None = None
        self._total: object = None
        self._early: Json | None = None

    def read(self, record: Json) -> list[Turn] | None:
        """The turns in a line, often none. None if the line is from no agent's transcript."""
        kind = record.get("type")
        if not isinstance(kind, str):
            return None
        if isinstance(record.get("payload"), dict) and (self._agent or kind in _CODEX_LINES):
            self._agent = "codex"
            return self._codex(kind, record["payload"])
        if kind == "thread.started" or (kind.startswith("item.") and "item" in record):
            self._agent = "codex exec"
        if self._agent == "codex exec" and kind.startswith(("thread.", "turn.", "item.", "error")):
            return self._codex_exec(kind, record)
        if _CLAUDE_MARKS.isdisjoint(record) or "role" in record:
            return None
        if kind in ("user", "assistant") and isinstance(record.get("message"), dict):
            self._agent = "claude"
            return _claude(record)
        return [] if kind in _CLAUDE_EVENTS or self._agent == "claude" else None

    def _codex(self, kind: str, payload: Json) -> list[Turn]:
        inner = payload.get("type")
        if kind == "session_meta":
            self.context = {"session_id": payload.get("id")}
        elif kind == "turn_context":
            self.context = {**self.context, "model": payload.get("model")}
        elif kind == "event_msg" and inner == "error":
            return [Turn(error=str(payload.get("message"))[:300])]
        elif kind == "event_msg" and (info := payload.get("info")) and inner == "token_count":
            self._count(info)
        # Other events say again what the items say.
        elif kind == "response_item":
            turn = read_turn(payload, "other")
            if turn.role == "other":
                return []
            if not turn.by_model:
                self._step += 1
            elif self._turn is None or self._turn.id != self._step:
                self._turn, self._early = turn.describe(self._early or {}), None
            turn.id = self._step
            return [turn]
        return []

    def _count(self, info: Json) -> None:
        """The count comes before or after its turn, by version, and is often said twice."""
        if info.get("total_token_usage") != self._total:
            self._total, usage = info.get("total_token_usage"), info.get("last_token_usage")
            if self._turn is not None and self._turn.tokens is None:
                self._turn.describe({"usage": usage})
            else:
                self._early = {"usage": usage}

    def _codex_exec(self, kind: str, record: Json) -> list[Turn]:
        if kind == "thread.started":
            self.context = {"session_id": record.get("thread_id")}
        if kind == "turn.failed":
            return [Turn(error=error_of(record) or kind)]
        item = record["item"] if kind == "item.completed" else {}
        turn = Turn(id=self._step)
        if item.get("type") == "reasoning":
            turn.thoughts.append(item["text"])
            return [turn]
        if item.get("type") == "agent_message":
            turn.texts.append(item["text"])
        elif arguments := first_of(item, ("command", "arguments", "changes", "query")):
            result = as_text(first_of(item, ("aggregated_output", "result", "status")))
            turn.calls.append((None, ToolCall(item["type"], as_text(arguments), result)))
        else:
            return []
        self._step += 1
        return [turn]


def _claude(record: Json) -> list[Turn]:
    message = record["message"]
    turn = read_turn(message, record["type"])
    if record.get("isApiErrorMessage"):
        return [Turn(error=" ".join(turn.texts)[:300] or "API error")]
    if message.get("model") == "<synthetic>":  # written by the program, not by a model
        return []
    turn.id = message.get("id")
    if not message.get("stop_reason"):  # the count is that at the start of the stream
        turn.tokens = None
    return [turn]
