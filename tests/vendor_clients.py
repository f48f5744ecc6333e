"""Each API through its vendor's SDK: a request in chat form goes in, and one kind of answer out."""

import json
from functools import cache
from typing import NamedTuple

import anthropic
import ollama
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

KEY = "sk-private-key"
ERRORS = (anthropic.APIError, openai.APIError, ollama.ResponseError)


class Answer(NamedTuple):
    text: str
    reasoning: str
    calls: list
    """Pairs of a name and its arguments."""
    is_cut_off: bool
    """By the API's own word for a reply that ran out of tokens."""
    record: dict | None
    tokens: int
    model: str
    signature: str = ""
    call_ids: tuple = ()


@cache
def _client(vendor):
    return vendor(api_key=KEY, max_retries=0)


def _arguments(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def _functions(request):
    return [tool["function"] for tool in request.get("tools", ())]


def _schema(request):
    return request.get("response_format", {}).get("json_schema", {}).get("schema")


def _given(**fields):
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def chat(url, stream, request):
    create = _client(openai.OpenAI).with_options(base_url=f"{url}/v1").chat.completions.create
    if stream:
        state = ChatCompletionStreamState()
        chunks = list(create(stream=True, stream_options={"include_usage": True}, **request))
        assert len({chunk.id for chunk in chunks}) == 1
        (last,) = (chunk for chunk in chunks if chunk.choices and chunk.choices[0].finish_reason)
        for chunk in chunks:
            state.handle_chunk(chunk)
        whole = state.current_completion_snapshot
    else:
        whole = last = create(**request)
    message, calls = whole.choices[0].message, whole.choices[0].message.tool_calls or ()
    return Answer(
        message.content or "",
        getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None) or "",
        [(call.function.name, _arguments(call.function.arguments)) for call in calls],
        whole.choices[0].finish_reason == "length",
        getattr(last, "ihtox", None),
        whole.usage.completion_tokens,
        whole.model,
        call_ids=tuple(call.id for call in calls),
    )


def _as_anthropic(message):
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
        return {"role": "user", "content": [result | {"content": message["content"]}]}
    blocks = [{"type": "text", "text": message["content"]}] if message.get("content") else []
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"].values()
        blocks.append({"type": "tool_use", "id": call["id"], "name": name})
        blocks[-1]["input"] = json.loads(arguments)
    return {"role": message["role"], "content": blocks}


def messages(url, stream, request):
    client = _client(anthropic.Anthropic).with_options(base_url=url, timeout=600).messages
    tools = [
        _given(name=f["name"], description=f.get("description"), input_schema=f["parameters"])
        for f in _functions(request)
    ]
    wanted = _schema(request) and {"format": {"type": "json_schema", "schema": _schema(request)}}
    fields = _given(
        model=request["model"],
        system="\n".join(m["content"] for m in request["messages"] if m["role"] == "system")
        or None,
        messages=[_as_anthropic(m) for m in request["messages"] if m["role"] != "system"],
        max_tokens=request.get("max_tokens", 16000),
        tools=tools,
        output_config=wanted,
        extra_body=_given(temperature=request.get("temperature")),
    )
    if stream:
        with client.stream(**fields) as events:
            seen, whole = list(events), events.get_final_message()
        starts, stops = (
            sorted(event.index for event in seen if event.type == f"content_block_{step}")
            for step in ("start", "stop")
        )
        assert starts == stops == list(range(len(whole.content)))
        assert [event.type for event in seen[-2:]] == ["message_delta", "message_stop"]
        last = seen[-2]
    else:
        whole = last = client.create(**fields)
    texts, thoughts, calls = (
        [block for block in whole.content if block.type == kind]
        for kind in ("text", "thinking", "tool_use")
    )
    return Answer(
        "|".join(block.text for block in texts),
        "".join(block.thinking for block in thoughts),
        [(call.name, call.input) for call in calls],
        whole.stop_reason == "max_tokens",
        getattr(last, "ihtox", None),
        whole.usage.output_tokens,
        whole.model,
        "".join(block.signature or "" for block in thoughts),
        tuple(call.id for call in calls),
    )


def _as_items(message):
    if message["role"] == "tool":
        result = {"call_id": message["tool_call_id"], "output": message["content"]}
        return [{"type": "function_call_output", **result}]
    said = {"type": "message", "role": message["role"], "content": message.get("content")}
    calls = message.get("tool_calls", ())
    made = [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls]
    return [said] * bool(said["content"]) + made


def responses(url, stream, request):
    client = _client(openai.OpenAI).with_options(base_url=f"{url}/v1").responses
    wanted = {"type": "json_schema", "name": "answer", "schema": _schema(request)}
    fields = _given(
        model=request["model"],
        input=[item for message in request["messages"] for item in _as_items(message)],
        max_output_tokens=request.get("max_tokens"),
        temperature=request.get("temperature"),
        tools=[{"type": "function", **function} for function in _functions(request)],
        text=_schema(request) and {"format": wanted},
    )
    if stream:
        with client.stream(**fields) as events:
            seen = list(events)
        whole = seen[-1].response
        assert seen[-1].type == f"response.{whole.status}"
        numbers = [event.sequence_number for event in seen if event.sequence_number is not None]
        assert numbers == sorted(set(numbers))
        done = [event.item.id for event in seen if event.type == "response.output_item.done"]
        assert len(done) == len(whole.output)
        for kind in ("delta", "done"):
            texts = (e for e in seen if e.type == f"response.output_text.{kind}")
            assert (
                "".join(e.delta if kind == "delta" else e.text for e in texts) == whole.output_text
            )
    else:
        whole = client.create(**fields)
    texts, thoughts, calls = (
        [item for item in whole.output if item.type == kind]
        for kind in ("message", "reasoning", "function_call")
    )
    return Answer(
        "|".join(part.text for item in texts for part in item.content),
        "".join(part.text for item in thoughts for part in item.content or item.summary),
        [(call.name, _arguments(call.arguments)) for call in calls],
        whole.status == "incomplete" and whole.incomplete_details.reason == "max_output_tokens",
        getattr(whole, "ihtox", None),
        whole.usage.output_tokens,
        whole.model,
        "".join(item.encrypted_content or "" for item in thoughts),
        tuple(call.call_id for call in calls),
    )


def _as_ollama(message):
    functions = [call["function"] for call in message.get("tool_calls", ())]
    calls = [{"function": f | {"arguments": json.loads(f["arguments"])}} for f in functions]
    return _given(role=message["role"], content=message.get("content"), tool_calls=calls)


def ollama_chat(url, stream, request):
    raw = []

    def keep_body(response):  # the SDK drops any field that it does not know
        read = response.iter_bytes
        response.iter_bytes = lambda *given: (raw.append(data) or data for data in read(*given))

    options = _given(num_predict=request.get("max_tokens"), temperature=request.get("temperature"))
    with ollama.Client(url, event_hooks={"response": [keep_body]}, verify=False) as client:
        got = client.chat(
            request["model"],
            [_as_ollama(message) for message in request["messages"]],
            stream=stream,
            **_given(tools=request.get("tools"), format=_schema(request), options=options),
        )
        parts = list(got) if stream else [got]
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    calls = [call.function for part in parts for call in part.message.tool_calls or ()]
    chunks = [json.loads(line) for line in b"".join(raw).splitlines()]
    return Answer(
        "".join(part.message.content or "" for part in parts),
        "".join(part.message.thinking or "" for part in parts),
        [(call.name, call.arguments) for call in calls],
        parts[-1].done_reason == "length",
        chunks[-1].get("ihtox"),
        parts[-1].eval_count,
        parts[-1].model,
        call_ids=tuple(c.get("id") for one in chunks for c in one["message"].get("tool_calls", ())),
    )


CLIENTS = {"chat": chat, "messages": messages, "responses": responses, "ollama": ollama_chat}
