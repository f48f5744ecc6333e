"""The tools, tool choices and response formats of any provider, in OpenAI's chat form."""

from typing import Any

from ihtox_eval.logs.fields import Json, first_of

_DECLARATIONS = ("functionDeclarations", "function_declarations")
_SCHEMAS = ("parameters", "input_schema", "inputSchema")
_MODES = {"any": "required", "validated": "auto"}
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")


def convert_tools(tools: Any) -> list[Json]:
    """A tool that only its provider can run, such as a web search, raises ValueError."""
    converted: list[Json] = []
    for tool in tools if isinstance(tools, list) else [tools]:
        if not isinstance(tool, dict):
            raise ValueError("tools should be a list of objects, each with a name and parameters")
        declared = first_of(tool, _DECLARATIONS)
        if declared is None:
            converted.append(_tool(tool))
            continue
        for key in (key for key in tool if key not in _DECLARATIONS and tool[key] is not None):
            raise ValueError(f"the tool {key!r} is no function, so it cannot be replayed")
        for function in declared:
            schema = first_of(function, ("parametersJsonSchema", "parameters_json_schema"))
            schema = schema or _from_gemini(function.get("parameters"))
            converted.append(_tool({**function, "parameters": schema}))
    return converted


def _tool(tool: Json) -> Json:
    function, kind = tool.get("function") or tool, tool.get("type")
    schema = first_of(function, _SCHEMAS)
    if "name" not in function or not (kind in (None, "function") or schema):
        name = kind or next(iter(tool), "")
        raise ValueError(f"the tool {name!r} is no named function, so it cannot be replayed")
    kept = {key: function.get(key) for key in ("name", "description", "strict")}
    kept["parameters"] = schema
    return {"type": "function", "function": {k: v for k, v in kept.items() if v is not None}}


def convert_choice(choice: Any) -> Any:
    """Anything unknown is left for `Prompt` to refuse."""
    if isinstance(choice, str):
        return _MODES.get(choice.lower(), choice.lower())
    if name := first_of(choice, ("function.name", "name")):
        return {"type": "function", "function": {"name": name}}
    gemini = first_of(choice, ("functionCallingConfig", "function_calling_config")) or {}
    mode = convert_choice(str(gemini.get("mode") or choice.get("type") or "auto"))
    if allowed := first_of(gemini, ("allowedFunctionNames", "allowed_function_names")):
        if len(allowed) > 1 or mode != "required":
            raise ValueError("allowedFunctionNames can be replayed only with one name, in mode ANY")
        return convert_choice({"name": allowed[0]})
    return mode


def convert_format(given: Any) -> Any:
    """OpenAI's two forms, Anthropic's, and Ollama's "json" or bare schema."""
    if given in ("json", "json_object"):
        return {"type": "json_object"}
    if not isinstance(given, dict):
        return {"type": given}
    if given.get("type") == "json_schema" and "schema" in given:
        rest = {key: value for key, value in given.items() if key != "type"}
        return {"type": "json_schema", "json_schema": {"name": "response", **rest}}
    if given.get("type") in ("object", "array") or "properties" in given:
        return convert_format({"type": "json_schema", "schema": given})
    return given


def gemini_format(config: Json) -> Any:
    """The response format in a `generationConfig`, if it has one."""
    schema = first_of(config, ("responseJsonSchema", "response_json_schema"))
    schema = schema or _from_gemini(first_of(config, ("responseSchema", "response_schema")))
    media = first_of(config, ("responseMimeType", "response_mime_type"))
    if media not in (None, "text/plain", "application/json"):
        raise ValueError(f"the responseMimeType {media!r} cannot be replayed")
    if schema or media == "application/json":  # which may be an array too, unlike json_object
        return convert_format({"type": "json_schema", "schema": schema or {}})
    return None


def _from_gemini(schema: Any) -> Any:
    """Gemini's dialect has types in capitals, `nullable`, and counts in quotation marks."""
    if not isinstance(schema, dict):
        return schema
    result: Json = {}
    for key, value in schema.items():
        first, *others = key.split("_")  # its Python client writes min_items
        key = first + "".join(map(str.capitalize, others))
        if value is None or key == "nullable":
            continue
        if key == "properties":
            value = {name: _from_gemini(inner) for name, inner in value.items()}
        elif key in ("items", "anyOf"):
            value = list(map(_from_gemini, value)) if key == "anyOf" else _from_gemini(value)
        elif key == "type" and isinstance(value, str):
            value = value.lower()
        result[key] = int(value) if key in _COUNTS else value
    return {"anyOf": [result, {"type": "null"}]} if schema.get("nullable") else result
