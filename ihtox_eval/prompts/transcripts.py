"""Logs with one turn a line, such as coding agents keep: each conversation becomes one record."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ihtox_eval.logs.agents import Agents
from ihtox_eval.logs.fields import Json, first_of
from ihtox_eval.logs.prompt_fields import CHECKS, PROMPTS, WRAPPERS, known_name
from ihtox_eval.prompts.chat import Chat, is_message
from ihtox_eval.wire.messages import role_of

_SESSION = ("sessionId", "session_id", "conversation_id", "conversationId", "thread_id", "chat_id")
_SUBAGENT = ("agentId", "parent_tool_use_id", "isSidechain")


@dataclass
class _Talk:
    line: int
    chat: Chat = field(default_factory=Chat)
    last_id: object = None


class Transcripts:
    """The conversations of one file."""

    def __init__(self) -> None:
        self._agents = Agents()
        self._talks: list[_Talk] = []
        self._open: dict[object, _Talk] = {}

    def take(self, line: int, record: Json, document: object) -> bool:
        """Whether `record` is a line of a transcript. Each `document` has its own."""
        names = {known_name(name) or name for name in record}
        if "done" in record or not names.isdisjoint((*PROMPTS, *WRAPPERS)):
            return False
        turns, inner = self._agents.read(record), first_of(record, ("payload", "message"))
        message = inner if isinstance(inner, dict) else record
        session = first_of(record, _SESSION) or self._agents.context.get("session_id")
        key = (str(session), str(first_of(record, _SUBAGENT))) if session else document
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
        talk = self._open.get(key)
        starts = not session and role_of(message) == "system"
        if talk is None or (starts and talk.chat.messages[-1]["role"] != "system"):
            self._talks.append(talk := _Talk(line))
            self._open[key] = talk
        goes_on = message.get("id") is not None and message["id"] == talk.last_id
        talk.chat.add(message, role_of(record), goes_on)
        talk.last_id = message.get("id")
        return True

    def conversations(self) -> Iterator[tuple[int, list[Json]]]:
        """The messages of each, after its first line."""
        return ((talk.line, talk.chat.messages) for talk in self._talks)
