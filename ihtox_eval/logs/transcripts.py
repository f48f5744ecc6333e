"""Logs with one turn a line, such as coding agents keep among their other events."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ihtox_eval.logs.prompt_fields import CHECKS, PROMPTS, WRAPPERS, known_name
from ihtox_eval.text.replies import ToolCall
from ihtox_eval.wire.messages import is_message, read_turn, role_of
from ihtox_eval.wire.replay import ChatMessages
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json, as_text, error_of, first_of

_SESSION = ("sessionId", "session_id", "conversation_id", "conversationId", "thread_id", "chat_id")
_SUBAGENT = ("agentId", "parent_tool_use_id", "isSidechain")
_CLAUDE_MARKS = {"sessionId", "session_id", "parentUuid", "leafUuid", "messageId"}
# Those that may open a transcript. Once it is known as one, all others are passed over too.
_CLAUDE_EVENTS = {
    *("system", "summary", "queue-operation", "progress", "attachment", "file-history-snapshot"),
    *("permission-mode", "mode", "custom-title", "ai-title", "last-prompt", "agent-setting"),
}
_CODEX_LINES = ("session_meta", "turn_context", "event_msg", "response_item", "compacted")


class Agents:
    """Reads one file from Claude Code or Codex, which spread a turn over several lines."""

    def __init__(self) -> None:
        self.context: Json = {}
        """The model and session of the lines to come."""
        self._agent = ""
        self._step = 0
        self._turn: Turn | None = None
        self._total: object = None
        self._early: Json | None = None

    def session_of(self, record: Json) -> tuple[str, str] | None:
        """What tells a line's conversation from the others of its file."""
        session = first_of(record, _SESSION) or self.context.get("session_id")
        return (str(session), str(first_of(record, _SUBAGENT))) if session else None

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
                self._turn, self._early = turn.read_metadata(self._early or {}), None
            turn.id = self._step
            return [turn]
        return []

    def _count(self, info: Json) -> None:
        """The count comes before or after its turn, by version, and is often said twice."""
        if info.get("total_token_usage") != self._total:
            self._total, usage = info.get("total_token_usage"), info.get("last_token_usage")
            if self._turn is not None and self._turn.tokens is None:
                self._turn.read_metadata({"usage": usage})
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


@dataclass
class _Transcript:
    line: int
    chat: ChatMessages = field(default_factory=ChatMessages)
    last_id: object = None


class Transcripts:
    """Collects each conversation of a file, to be replayed as one prompt."""

    def __init__(self) -> None:
        self._agents = Agents()
        self._transcripts: list[_Transcript] = []
        self._open: dict[object, _Transcript] = {}

    def take(self, line: int, record: Json, document: object) -> bool:
        """Whether `record` is a line of a transcript. Each `document` has its own."""
        names = {known_name(name) or name for name in record}
        if "done" in record or not names.isdisjoint((*PROMPTS, *WRAPPERS)):
            return False
        turns, inner = self._agents.read(record), first_of(record, ("payload", "message"))
        message = inner if isinstance(inner, dict) else record
        session = self._agents.session_of(record)
        key = session or document
        if turns is None:
            if not (is_message(message) or (role_of(record) and "tool_calls" in record)):
                return False
            if names & {*CHECKS, "tools", "response_format"}:
                raise ValueError("checks and tools go beside 'messages', not in a single message")
        elif record["type"] == "session_meta":  # Codex
            system = first_of(message, ("base_instructions.text", "instructions"))
            if not system:
                return True
            message = {"role": "system", "content": system}
        elif record.get("subtype") == "compact_boundary":  # Claude Code starts anew from a summary
            self._open.pop(key, None)
            return True
        elif record["type"] == "compacted":
            raise ValueError("the agent compacted its history here, so it cannot be replayed")
        elif record["type"] != "response_item" and all(turn.error for turn in turns):
            return True
        elif message is record:  # `codex exec` logs only what the model did
            message = {"role": "assistant", "content": ""}
        transcript = self._open.get(key)
        starts = not session and role_of(message) == "system"
        if transcript is None or (starts and transcript.chat.messages[-1]["role"] != "system"):
            self._transcripts.append(transcript := _Transcript(line))
            self._open[key] = transcript
        goes_on = message.get("id") is not None and message["id"] == transcript.last_id
        transcript.chat.add(message, role_of(record), goes_on)
        transcript.last_id = message.get("id")
        return True

    def conversations(self) -> Iterator[tuple[int, list[Json]]]:
        """The messages of each, after its first line."""
        return ((transcript.line, transcript.chat.messages) for transcript in self._transcripts)
