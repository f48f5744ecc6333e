"""Gemini's generateContent, as its REST API and its Python clients write it."""

from typing import Any

from ihtox_eval.wire.base import Api, Chunks, Delta, Stream, StreamKey, Streams, is_open
from ihtox_eval.wire.messages import read_turn
from ihtox_eval.wire.turns import Turn, share_usage
from ihtox_eval.wire.values import Json, error_of, first_of, words

_FINISH = ("finishReason", "finish_reason")
# Google's older Python client saves the reason as its number.
_NUMBERED_REASONS = {0: "FINISH_REASON_UNSPECIFIED", 1: "STOP", 2: "MAX_TOKENS"}
_NUMBERED_FAILURES = {3: "SAFETY", 4: "RECITATION", 5: "OTHER"}
_EMPTY_RESPONSE = {"usageMetadata", "modelVersion", "responseId", "createTime", "promptFeedback"}
_DECLARATIONS = ("functionDeclarations", "function_declarations")
_COUNTS = words("minItems maxItems minLength maxLength minProperties maxProperties")


def _is_candidate(candidate: object) -> bool:
    if not isinstance(candidate, dict):
        return False
    return isinstance(candidate.get("content"), dict) or bool(first_of(candidate, _FINISH))


def _read_candidate(candidate: Json) -> Turn:
    turn = read_turn(candidate.get("content") or {}, "model")
    if reason := first_of(candidate, _FINISH):
        reason = str((_NUMBERED_REASONS | _NUMBERED_FAILURES).get(reason, reason))
        turn.read_metadata({"finishReason": reason})
        # The list of reasons keeps growing, and every other one is a block or a fault.
        if reason.upper() not in _NUMBERED_REASONS.values():
            turn.error = turn.error or f"finish reason {reason}"
    return turn


class GeminiStream(Stream):
    def _read(self, chunk: Json) -> Delta:
        candidate = (chunk.get("candidates") or [{}])[0]
        piece = _read_candidate(candidate)
        if first_of(candidate, _FINISH):
            self.metadata.ending, self.has_ended = piece.ending, True
        self.metadata.read_metadata(chunk)
        self.metadata.error = self.metadata.error or piece.error or error_of(chunk)
        return self._delta_of(piece)

    def starts_another(self, chunk: Json) -> bool:
        return self.has_ended and bool(chunk.get("candidates"))


class Gemini(Api):
    stream, output_field = GeminiStream, "candidates"
    unreplayable = ("cachedContent", "cached_content")
    decoding = ("topP", "topK", "maxOutputTokens", "thinkingConfig")

    def read_response(self, body: Json) -> list[Turn] | None:
        if why := first_of(body, ("promptFeedback.blockReason", "prompt_feedback.block_reason")):
            return [Turn(error=f"the prompt was blocked: {why}")]
        candidates = body.get("candidates")
        if isinstance(candidates, list) and all(map(_is_candidate, candidates)):
            return share_usage(list(map(_read_candidate, candidates)), body)
        return [Turn()] if "usageMetadata" in body and body.keys() <= _EMPTY_RESPONSE else None

    def chunks_in(self, record: Json, is_event: bool, streams: Streams) -> Chunks | None:
        """A chunk looks like a whole response, but only the last has a finish reason."""
        if not (isinstance(record.get("candidates"), list) or "usageMetadata" in record):
            return None
        name = first_of(record, ("responseId", "response_id"))
        key = StreamKey("gemini", str(name))
        if not (candidates := record.get("candidates")):  # the token counts alone
            return [(key, record)] if is_open(streams, key) or (name and key in streams) else None
        if not all(map(_is_candidate, candidates)):
            return None
        chunks = [
            (key._replace(choice=one.get("index") or n), record | {"candidates": [one]})
            for n, one in enumerate(candidates)
        ]
        is_last = all(first_of(candidate, _FINISH) for candidate in candidates)
        # A short reply may stream as one chunk, and its token counts as another.
        is_known = any(is_open(streams, key) for key, _ in chunks) or (name and is_event)
        return chunks if is_known or not is_last else None

    def to_chat(self, request: Json) -> Json:
        config = first_of(request, ("generation_config", "config"))
        if isinstance(config, dict) and (given := _response_format(config)):
            request = {"response_format": given} | request
        if given_tools := request.get("tools"):
            tools = [tool for given in given_tools for tool in _functions(given)]
            request = request | {"tools": tools}
        paths = ("tool_choice.functionCallingConfig", "tool_choice.function_calling_config")
        calling = first_of(request, paths)
        return request | {"tool_choice": _tool_choice(calling)} if calling else request


def _functions(tool: Json) -> list[Json]:
    if (declared := first_of(tool, _DECLARATIONS)) is None:
        return [tool]
    for key in (key for key in tool if key not in _DECLARATIONS and tool[key] is not None):
        raise ValueError(f"the tool {key!r} is no function, so it cannot be replayed")
    functions = []
    for function in declared:
        schema = first_of(function, ("parametersJsonSchema", "parameters_json_schema"))
        schema = schema or _json_schema(function.get("parameters"))
        functions.append(function | {"parameters": schema})
    return functions


def _tool_choice(calling: Json) -> str | Json:
    mode = str(calling.get("mode") or "auto").lower()
    if allowed := first_of(calling, ("allowedFunctionNames", "allowed_function_names")):
        if len(allowed) > 1 or mode != "any":
            raise ValueError("allowedFunctionNames can be replayed only with one name, in mode ANY")
        return {"name": allowed[0]}
    return "auto" if mode == "validated" else mode


def _response_format(config: Json) -> Json | None:
    schema = first_of(config, ("responseJsonSchema", "response_json_schema"))
    schema = schema or _json_schema(first_of(config, ("responseSchema", "response_schema")))
    media = first_of(config, ("responseMimeType", "response_mime_type"))
    if media not in (None, "text/plain", "application/json"):
        raise ValueError(f"the responseMimeType {media!r} cannot be replayed")
    if schema or media == "application/json":  # which may be an array too, unlike json_object
        return {"type": "json_schema", "schema": schema or {}}
    return None


def _json_schema(schema: Any) -> Any:
    """Gemini's schemas have types in capitals, `nullable`, and counts in quotation marks."""
    if not isinstance(schema, dict):
        return schema
    result: Json = {}
    for key, value in schema.items():
        first, *others = key.split("_")  # its Python client writes min_items
        key = first + "".join(map(str.capitalize, others))
        if value is None or key == "nullable":
            continue
        if key == "properties":
            value = {name: _json_schema(inner) for name, inner in value.items()}
        elif key in ("items", "anyOf"):
            value = list(map(_json_schema, value)) if key == "anyOf" else _json_schema(value)
        elif key == "type" and isinstance(value, str):
            value = value.lower()
        result[key] = int(value) if key in _COUNTS else value
    return {"anyOf": [result, {"type": "null"}]} if schema.get("nullable") else result
