"""One request, as each provider and tool logs it, comes back as OpenAI's chat API would take it."""

import json
import re
import zipfile

import pytest
from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolParam
from pydantic import TypeAdapter

from ihtox_eval.errors import InputError
from ihtox_eval.logs.prompt_files import read_prompts
from ihtox_eval.prompts.prompt import Prompt


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def talk(call_id="c1", result="Rain"):
    call = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    calls = [{"id": call_id, "type": "function", "function": call}]
    return [
        said("system", "Be brief"),
        said("user", "Weather?"),
        said("assistant", "Looking", tool_calls=calls),
        said("tool", result, tool_call_id=call_id),
    ]


CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
GEMINI_CITY = {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}}
FUNCTION = {"name": "weather", "description": "Now", "parameters": CITY}
TOOLS = [{"type": "function", "function": FUNCTION}]
FORMAT = {"type": "json_schema", "json_schema": {"name": "response", "schema": CITY}}
WHOLE = {
    "messages": talk(),
    "tools": TOOLS,
    "tool_choice": "required",
    "response_format": FORMAT,
    "stop": ["END"],
}
OSLO, LOOP, HI = {"city": "Oslo"}, said("assistant", "Rain rain rain"), said("user", "Hi")
USE = {"type": "tool_use", "id": "c1", "name": "weather", "input": OSLO}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": [text("Rain")]}
ANTHROPIC = {
    "system": [text("Be brief") | {"cache_control": {"type": "ephemeral"}}],
    "messages": [talk()[1], said("assistant", [text("Looking"), USE]), said("user", [RESULT])],
    "tools": [{"name": "weather", "description": "Now", "input_schema": CITY}],
    "tool_choice": {"type": "any"},
    "output_config": {"format": {"type": "json_schema", "schema": CITY}},
    "stop_sequences": ["END"],
}
ITEMS = [
    said("user", [text("Weather?", "input_text")], type="message"),
    said("assistant", [text("Looking", "output_text")], type="message"),
    {"type": "function_call", "id": "f", "call_id": "c1", **talk()[2]["tool_calls"][0]["function"]},
    {"type": "function_call_output", "call_id": "c1", "output": "Rain"},
]
INSPECT = {
    "id": 1,
    "epoch": 1,
    "target": "Rain",
    "messages": [
        said("system", "attachment://a"),
        said("user", "Weather?", id="u"),
        said(
            "assistant",
            "Looking",
            tool_calls=[{"id": "c1", "function": "weather", "arguments": OSLO}],
        ),
        said("tool", "Rain", tool_call_id="c1", function="weather"),
        LOOP,
    ],
    "attachments": {"a": "Be brief"},
    "events": [
        {"event": "model", "input": [{"id": "u"}], "tools": [FUNCTION], "tool_choice": "auto"},
        {"event": "model", "input": [{"id": "a grader's"}], "tools": []},
    ],
}
INSPECTED = {"messages": talk(), "tools": TOOLS, "tool_choice": "auto"}
SPAN = {"type": "SPAN", "traceId": "t", "startTime": "2026-01-01", "input": "Other"}
CHATML = "<|im_start|>user\nQ: Hi<|im_end|>\n<|im_start|>assistant\n"


def claude(message, name=None, **more):
    return {"type": message["role"], "sessionId": "s", "message": message | {"id": name}, **more}


def codex(kind, payload):
    return {"timestamp": "2026-01-01", "type": kind, "payload": payload}


def sample(doc, context, name="none", settings=None):
    request = {"arg_0": context, "arg_1": {"until": []} if settings is None else settings}
    return {"doc_id": 0, "doc": doc, "arguments": {"gen_args_0": request}, "filter": name}


LOGS = {
    "OpenAI": ([WHOLE | {"model": "m"}], WHOLE),
    "OpenAI batch": ([{"custom_id": "a", "url": "/v1/chat/completions", "body": WHOLE}], WHOLE),
    "beside its response": (
        [{"request": {"body": json.dumps(WHOLE)}, "choices": [{"message": LOOP}], "expected": 1}],
        WHOLE | {"expected": 1},
    ),
    "OpenAI's older functions": (
        [{"messages": [HI], "functions": [FUNCTION], "function_call": {"name": "weather"}}],
        {
            "messages": [HI],
            "tools": TOOLS,
            "tool_choice": {"type": "function", "function": {"name": "weather"}},
        },
    ),
    "Responses": (
        [
            {
                "instructions": "Be brief",
                "input": ITEMS,
                "tools": [{"type": "function", **FUNCTION}],
                "tool_choice": "required",
                "text": {"format": {"type": "json_schema", "name": "response", "schema": CITY}},
            }
        ],
        WHOLE | {"stop": []},
    ),
    "Anthropic": ([ANTHROPIC], WHOLE),
    "Anthropic batch": ([{"custom_id": "a", "params": ANTHROPIC}], WHOLE),
    "Gemini": (
        [
            {
                "systemInstruction": {"parts": [{"text": "Be brief"}]},
                "contents": [
                    {"parts": [{"text": "Weather?"}]},
                    {
                        "role": "model",
                        "parts": [
                            {"text": "Looking"},
                            {"functionCall": {"name": "weather", "args": OSLO}},
                        ],
                    },
                    {
                        "role": "user",
                        "parts": [{"functionResponse": {"name": "weather", "response": {"mm": 4}}}],
                    },
                ],
                "tools": [{"functionDeclarations": [FUNCTION | {"parameters": GEMINI_CITY}]}],
                "toolConfig": {"functionCallingConfig": {"mode": "ANY"}},
                "generationConfig": {"responseSchema": GEMINI_CITY, "stopSequences": ["END"]},
            }
        ],
        WHOLE | {"messages": talk("call00001", '{"mm": 4}')},
    ),
    "Gemini from Python": (
        [{"model": "m", "contents": "Hi", "config": {"system_instruction": "Be brief"}}],
        {"messages": [talk()[0], HI]},
    ),
    "Ollama": (
        [
            {
                "model": "m",
                "messages": [
                    *talk()[:2],
                    said(
                        "assistant",
                        "Looking",
                        tool_calls=[{"function": {"name": "weather", "arguments": OSLO}}],
                    ),
                    said("tool", "Rain", tool_name="weather"),
                ],
                "tools": TOOLS,
                "format": CITY,
                "options": {"stop": ["END"]},
            }
        ],
        WHOLE | {"messages": talk("call00001"), "tool_choice": None},
    ),
    "Ollama generate": (
        [{"model": "m", "prompt": "Hi", "format": "json"}],
        {"prompt": "Hi", "response_format": {"type": "json_object"}},
    ),
    "ShareGPT": (
        [
            {
                "system": "Be brief",
                "tools": json.dumps([FUNCTION]),
                "conversations": [
                    {"from": "human", "value": "Weather?"},
                    {
                        "from": "function_call",
                        "value": json.dumps({"name": "weather", "arguments": OSLO}),
                    },
                    {"from": "observation", "value": "Rain"},
                    {"from": "gpt", "value": "Rain rain"},
                ],
            }
        ],
        {
            "messages": [
                m | {"content": None} if "tool_calls" in m else m for m in talk("call00001")
            ],
            "tools": TOOLS,
        },
    ),
    "messages": ([{"prompt": "Weather?", "messages": [*talk(), LOOP]}], {"messages": talk()}),
    "a bare list": ([[*talk(), LOOP]], {"messages": talk()}),
    "a message a line": ([*talk(), LOOP], {"messages": talk()}),
    "Alpaca": (
        [{"instruction": "Fix", "input": '{"query": 1}'}],
        {"prompt": 'Fix\n\n{"query": 1}'},
    ),
    "Inspect": ([{"status": "success", "samples": [INSPECT]}], INSPECTED),
    "Langfuse": (
        [SPAN, SPAN | {"type": "GENERATION", "input": json.dumps(WHOLE), "output": LOOP}],
        WHOLE,
    ),
    "Langfuse with messages alone": (
        [{"data": [SPAN | {"type": "GENERATION", "input": talk()}]}],
        {"messages": talk()},
    ),
    "HELM": (
        [
            {
                "request_states": [
                    {"instance": {}, "request": {"prompt": "Hi", "stop_sequences": ["\n"]}}
                ]
            }
        ],
        {"prompt": "Hi", "stop": ["\n"]},
    ),
    "lm-eval, once for each filter": (
        [sample({"prompt": "Hi"}, "<user>Hi<|end|>", name) for name in ("strict", "loose")],
        {"prompt": "Hi"},
    ),
    "lm-eval with our tasks": (
        [sample({"prompt": "Rain", "row": json.dumps(WHOLE | {"min_words": 3})}, "templated")],
        WHOLE | {"min_words": 3},
    ),
    "lm-eval without a template": (
        [sample({"question": "Hi"}, "Q: Hi\nA:", settings={"until": ["Q:"]})],
        {"prompt": "Q: Hi\nA:", "stop": ["Q:"]},
    ),
    "lm-eval with a template": (
        [sample({"prompt": "Hi"}, CHATML)],
        {"messages": [said("user", "Q: Hi")]},
    ),
    "lm-eval on a server": ([sample({}, [json.dumps([HI])])], {"messages": [HI]}),
    "SWE-agent": (
        [{"trajectory": [{"action": "ls"}], "history": [*talk(), LOOP]}],
        {"messages": talk()},
    ),
    "Claude Code": (
        [
            {"type": "summary", "leafUuid": "a"},
            claude(talk()[1]),
            claude(said("assistant", [{"type": "thinking", "thinking": "Hmm"}]), "m1"),
            claude(said("assistant", [text("Looking")]), "m1"),
            claude(said("assistant", [USE]), "m1"),
            claude(said("assistant", "Overloaded"), isApiErrorMessage=True),
            claude(said("user", [RESULT])),
            claude(LOOP, "m2"),
        ],
        {"messages": [talk()[1], talk()[2] | {"reasoning_content": "Hmm"}, talk()[3]]},
    ),
    "Codex": (
        [
            codex("session_meta", {"id": "s", "instructions": "Be brief"}),
            codex("event_msg", {"type": "user_message", "message": "Weather?"}),
            *(codex("response_item", item) for item in [*ITEMS, LOOP | {"type": "message"}]),
        ],
        {"messages": talk()},
    ),
}


@pytest.fixture
def read(tmp_path):
    def save_and_read(*records, indent=None):
        path = tmp_path / "log.json"
        path.write_text("".join(json.dumps(record, indent=indent) + "\n" for record in records))
        return [prompt for _, prompt, _ in read_prompts(path)]

    return save_and_read


@pytest.mark.parametrize("name", LOGS)
def test_a_request_comes_back_whole(read, name):
    records, fields = LOGS[name]
    assert read(*records) == read(*records, indent=2) == [Prompt(**fields)]


def test_the_form_is_the_one_that_openais_client_declares(read):
    (prompt,) = read(ANTHROPIC)
    adapter = TypeAdapter(list[ChatCompletionMessageParam])
    messages = adapter.validate_python(prompt.messages)
    assert json.loads(adapter.dump_json(messages)) == prompt.messages
    assert TypeAdapter(list[ChatCompletionToolParam]).validate_python(prompt.tools) == prompt.tools


def test_an_inspect_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "run.eval", "w") as archive:
        archive.writestr("samples/1_epoch_1.json", json.dumps(INSPECT))
    assert [row[:2] for row in read_prompts(tmp_path / "run.eval")] == [(1, Prompt(**INSPECTED))]


def test_parts_and_openais_own_images_stay(read):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    messages = [said("user", [text("a"), text("b"), image], name="ada")]
    assert read({"messages": messages}) == [Prompt(messages=messages)]


def test_results_without_ids_go_to_the_calls_of_their_names(read):
    calls = [{"functionCall": {"name": name}} for name in "aba"]
    results = [{"functionResponse": {"name": name, "response": {}}} for name in "baa"]
    contents = [HI, {"role": "model", "parts": calls}, {"role": "user", "parts": results}]
    _, turn, *answers = read({"contents": contents})[0].messages
    ids = [call["id"] for call in turn["tool_calls"]]
    assert [ids.index(answer["tool_call_id"]) for answer in answers] == [1, 0, 2]


def test_geminis_nullable_and_counts(read):
    schema = {"type": "ARRAY", "min_items": "2", "items": {"type": "STRING", "nullable": True}}
    (prompt,) = read({"contents": [HI], "generation_config": {"response_schema": schema}})
    items = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    assert prompt.format_schema == {"type": "array", "minItems": 2, "items": items}


def test_each_conversation_of_a_transcript_is_a_prompt(read):
    a, b = said("user", "a"), said("user", "b")
    wanted = [Prompt(messages=[a]), Prompt(messages=[b])]
    mixed = [m | {"session_id": n} for m, n in ((a, 1), (b, 2), (LOOP, 1), (LOOP, 2))]
    assert read(*mixed) == wanted
    boundary = {"type": "system", "subtype": "compact_boundary", "sessionId": "s"}
    assert read(claude(a), claude(LOOP), boundary, claude(b), claude(LOOP)) == wanted
    system = talk()[0]
    assert [p.messages for p in read(system, a, LOOP, system, b)] == [[system, a], [system, b]]


def test_mt_bench_gives_its_first_turn_and_says_so(read, caplog):
    assert read({"question_id": 81, "turns": ["Hi", "Again"]}) == [Prompt(prompt="Hi")]
    assert "only the first" in caplog.text


ONLY = "holds only a response"


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"choices": [{"message": LOOP}]}, ONLY),
        (LOOP | {"type": "message", "stop_reason": "max_tokens"}, ONLY),
        ({"candidates": [{"content": {"parts": [{"text": "a"}]}}]}, ONLY),
        ({"model": "m", "message": LOOP, "done": True}, ONLY),
        ({"object": "response", "instructions": "Be brief", "output": [LOOP]}, ONLY),
        ({"text": "Rain rain", "finish_reason": "length"}, ONLY),
        ({"messages": [LOOP]}, ONLY),
        ({"type": "item.completed", "item": {"type": "agent_message", "text": "a"}}, ONLY),
        ({"trajectory": [{"action": "ls"}]}, ONLY),
        ({"messages": [said("user", [{"type": "image", "source": {}}])]}, "type 'image'"),
        ({"messages": [said("user", [RESULT | {"content": [{"type": "image"}]}])]}, "type 'image'"),
        ({"contents": [{"parts": [{"inlineData": {"data": "AA=="}}]}]}, "'inlineData'"),
        ({"messages": [HI | {"images": ["AA=="]}]}, "'images'"),
        ({"input": [HI, {"type": "web_search_call"}]}, "'web_search_call'"),
        ({"input": "Hi", "tools": [{"type": "web_search"}]}, "'web_search'"),
        ({"contents": [HI], "tools": [{"googleSearch": {}}]}, "'googleSearch'"),
        ({"input": "Hi", "previous_response_id": "r"}, "'previous_response_id'"),
        ({"input": "Hi", "conversation": "conv_1"}, "'conversation'"),
        ({"messages": [HI], "extra_body": {"guided_regex": "a+"}}, "'guided_regex'"),
        ({"model": "m", "prompt": "Hi", "context": [1, 2]}, "'context'"),
        ({"request": {"messages": [HI, said("assistant", "{")]}}, "prefilled"),
        (sample({}, "Q", settings=" yes"), "scores given text"),
        (sample({}, "[INST] Hi [/INST]"), "chat template"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_cannot_be_replayed_is_refused_by_name_and_line(read, record, message):
    with pytest.raises(InputError, match=rf"log\.json, line 2\b.*{re.escape(message)}"):
        read({"prompt": "Fine"}, record)


def test_user_messages_alone_are_ambiguous(read):
    with pytest.raises(InputError, match="one conversation or several prompts"):
        read(HI, HI)
