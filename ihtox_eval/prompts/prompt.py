"""One prompt: all that goes to the model, and what its answer must hold."""

import math
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from ihtox_eval.prompts.schemas import Schema, check_schema, constrains

MAX_DEPTH = 64
_ROLES = ("system", "developer", "user", "assistant", "tool")


def _as_text(value: Any) -> Any:
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return format(Decimal(str(value)).normalize(), "f") if value % 1 else str(int(value))
    if not isinstance(value, str) or not value.strip():
        raise ValueError("should be a number, or text that is not blank")
    return value


def _as_texts(value: Any) -> list[Any]:
    return [_as_text(item) for item in _as_list(value)]


def _as_groups(value: Any) -> list[Any]:
    if [] in (groups := _as_list(value)):
        raise ValueError("holds an empty list, which no answer can match")
    return [_as_texts(group) if isinstance(group, list) else _as_text(group) for group in groups]


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


class Prompt(BaseModel, frozen=True, extra="forbid", populate_by_name=True):
    """It has either `prompt` or `messages`."""

    prompt: str | None = None
    messages: list[dict[str, Any]] | None = None
    """As OpenAI's chat API takes them, like the next three."""
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    stop: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_list)] = []

    json_schema: Schema | None = Field(default=None, alias="schema")
    """The answer holds JSON that fits this. BaseModel has taken the name `schema`."""
    expected: Annotated[list[str | list[str]], BeforeValidator(_as_groups)] = []
    """All of these are in the answer; of an inner list, any one."""
    expected_json: dict[str, Any] | list[Any] | None = None
    """The answer holds JSON that equals this, field by field."""
    final_answer: Annotated[list[str], BeforeValidator(_as_texts)] = []
    """One of these is the answer's conclusion."""
    defines: Annotated[list[str], BeforeValidator(_as_texts)] | None = None
    """The answer holds Python that parses and defines these names."""
    min_items: int = Field(default=0, ge=0)
    min_words: int = Field(default=0, ge=0)
    must_repeat: dict[Annotated[str, Field(pattern=r"\S")], Annotated[int, Field(ge=0)]] = {}
    """Each of these texts is in the answer exactly so many times."""

    @property
    def chat(self) -> list[dict[str, Any]]:
        return self.messages or [{"role": "user", "content": self.prompt}]

    @property
    def request(self) -> dict[str, Any]:
        """What the model gets of it. The checks are not among that."""
        return {"messages": self.chat, "tools": self.tools, "response_format": self.response_format}

    @property
    def functions(self) -> dict[str, Schema]:
        """The parameters of each tool, by its name."""
        functions = [tool["function"] for tool in self.tools or ()]
        return {function["name"]: function.get("parameters") or {} for function in functions}

    @property
    def chosen_tool(self) -> str | None:
        """The one that `tool_choice` names."""
        return self.tool_choice["function"]["name"] if isinstance(self.tool_choice, dict) else None

    @property
    def format_schema(self) -> Schema | None:
        """What `response_format` demands of the whole answer."""
        if self.response_format is None or self.response_format["type"] == "text":
            return None
        if self.response_format["type"] == "json_object":  # llama.cpp takes a schema here too
            return self.response_format.get("schema") or {"type": "object"}
        return self.response_format["json_schema"].get("schema") or {}

    def to_json(self) -> str:
        """What `Prompt.model_validate_json` reads."""
        return self.model_dump_json(exclude_defaults=True, by_alias=True)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        check_plain(self.__dict__)
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give either prompt or messages")
        if not (self.messages or (self.prompt or "").strip()):
            raise ValueError("the prompt is empty")
        if any(message.get("role") not in _ROLES for message in self.chat):
            raise ValueError(f"each message needs a role: {', '.join(_ROLES)}")
        if not all(name.isidentifier() for name in self.defines or ()):
            raise ValueError('defines takes Python names, such as ["parse", "Stack"]')
        if self.json_schema:
            check_schema(self.json_schema, "schema")
            if not constrains(self.json_schema):
                raise ValueError('schema has no keyword such as "type"; for any JSON, write {}')
        self._check_format()
        self._check_tools()
        return self

    def _check_format(self) -> None:
        try:
            schema = self.format_schema
        except (AttributeError, KeyError) as error:
            raise ValueError(
                "response_format should be of type text or json_object, or of type json_schema "
                "with the schema under json_schema.schema"
            ) from error
        if schema:
            check_schema(schema, "response_format")

    def _check_tools(self) -> None:
        try:
            functions, chosen = self.functions, self.chosen_tool
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError("tools and tool_choice need a function with a name") from error
        if len(functions) < len(self.tools or ()):
            raise ValueError("two tools have the same name")
        for name, parameters in functions.items():
            check_schema(parameters, f"the parameters of tool {name!r}")
        if chosen is None and self.tool_choice not in (None, "auto", "none", "required"):
            raise ValueError("tool_choice should be auto, none, required or a function")
        if chosen not in (None, *functions) or (self.tool_choice == "required" and not functions):
            raise ValueError("tool_choice demands a tool that is not in tools")


def check_plain(value: Any, depth: int = MAX_DEPTH) -> None:
    """Raise ValueError for what would not come back from JSON as it went in."""
    if isinstance(value, dict | list):
        if not depth:
            raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            check_plain(inner, depth - 1)
    elif isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError("a text holds half a character (a lone surrogate)") from None
    elif not (value is None or isinstance(value, int) or _is_finite(value)):
        raise ValueError(f"{str(value)[:30]} is not a JSON value")


def _is_finite(value: object) -> bool:
    return isinstance(value, float) and math.isfinite(value)
