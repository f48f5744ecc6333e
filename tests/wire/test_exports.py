"""The records of tracing tools, gateways and chat front ends, scanned and replayed.

The files in exports/ were written by opentelemetry-instrumentation-openai-v2 2.4b0,
openinference-instrumentation-openai 0.1.81 and LiteLLM 1.115.1, for the same three requests to a
stand-in server. Stack traces and LiteLLM's price list were taken out. The other records are
model-written, after the source of promptfoo 0.121 and of Open WebUI 0.12.
"""

import html
import json
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet
from scanner.written import FINE, LOOP, call, chat, events, jsonl, said

from ihtox_eval import scan
from ihtox_eval.errors import InputError
from ihtox_eval.logs.prompt_files import read_prompts
from ihtox_eval.logs.records import read_log
from ihtox_eval.text.replies import Ending, Reply, ToolCall

EXPORTS = Path(__file__).with_name("exports")
RECORDED = sorted(path.name for path in EXPORTS.iterdir() if "redacted" not in path.name)
WEATHER = {"name": "weather", "arguments": '{"city": "Oslo"}'}
ASKED = [said("system", "Be brief"), said("user", "Weather?")]
CALLED = said("assistant", None, tool_calls=[{"id": "c1", "type": "function", "function": WEATHER}])
ANSWERED = [*ASKED, CALLED, said("tool", "Rain", tool_call_id="c1")]


@pytest.fixture
def save(tmp_path):
    def save_(content):
        (path := tmp_path / "log.json").write_text(
            content if isinstance(content, str) else json.dumps(content, indent=1)
        )
        return path

    return save_


def replies_in(path):
    records = list(read_log(path)[1])
    assert not any(record.problem for record in records)
    return [reply for record in records for reply in record.replies]


def chats_in(path):
    return [prompt.chat for _, prompt, _ in read_prompts(path)]


@pytest.mark.parametrize("name", RECORDED)
def test_a_tools_own_record_gives_the_servers_replies_and_the_clients_requests(name):
    called, cut_off, failed = replies_in(EXPORTS / name)
    assert called == Reply("", "", (ToolCall(**WEATHER),), Ending.STOP, None, 3, 7)
    assert cut_off == Reply("It rains and", "", (), Ending.LENGTH, None, 3, 7)
    assert failed.failed and "busy" in failed.error
    assert chats_in(EXPORTS / name) == [ASKED, ANSWERED, [said("user", "Again")]]
    prompt = read_prompts(EXPORTS / name)[0][1]
    # That version of OpenTelemetry's library does not log the tools.
    assert (prompt.stop, list(prompt.functions)) == (["END"], ["weather"] * ("otel" not in name))
    found = scan(EXPORTS / name, group_by="model")
    assert (found.conversations, found.unchecked_for_cycles) == (1, 0)
    assert [group.values for group in found.groups] == [("m",)]


def test_redacted_text_is_missing_and_not_healthy(save):
    assert replies_in(EXPORTS / "litellm_redacted.jsonl")[:2] == [None, None]
    with pytest.raises(InputError, match=r"line 1: .* redacted"):
        read_prompts(EXPORTS / "litellm_redacted.jsonl")
    hidden = {"openinference.span.kind": "LLM", "output.value": "__REDACTED__"}
    hidden["llm.output_messages.0.message.content"] = "__REDACTED__"
    assert replies_in(save([span(hidden), span({"gen_ai.operation.name": "chat"})])) == [None] * 2


def test_litellm_logs_other_calls_too_and_its_own_detector_means_stuck(save):
    row = {"startTime": 1, "messages": [said("user", "Hi")], "response": {}}
    error = "litellm.InternalServerError: The model is repeating the same chunk = a."
    rows = [
        row | {"call_type": "aembedding", "response": {"data": []}},
        row | {"call_type": "acompletion", "status": "failure", "error_str": error},
        row | {"call_type": "aget_responses", "response": chat(LOOP)},
        row | {"call_type": "a_new_kind", "response": chat(FINE)},
        row | {"call_type": "", "status": "failure"},
        row | {"call_type": "acompletion", "response": json.dumps(chat(FINE, "stop"))},
    ]
    found = scan(save({"data": rows}))
    assert (found.total, found.stuck, found.failed, found.missing) == (3, 1, 1, 0)


def span(attributes, **more):
    return {
        "name": "s",
        "span_id": "1",
        "start_time": "2026-01-01",
        "attributes": attributes,
    } | more


def test_only_the_models_own_span_counts(save):
    output = {"gen_ai.output.messages": [{"role": "assistant", "parts": [LOOP]}]}
    spans = [
        span(output | {"gen_ai.operation.name": "invoke_agent"}),
        span({"openinference.span.kind": "CHAIN", "output.value": LOOP}),
        span({"gen_ai.operation.name": "a name of its own"}, events=[{"attributes": output}]),
        span({"gen_ai.completion.0.content": "Older", "gen_ai.completion.0.finish_reason": "stop"}),
    ]
    assert replies_in(save(jsonl(*spans))) == [Reply(LOOP), Reply("Older", ending=Ending.STOP)]


def test_a_trace_has_reasoning_and_more_than_ten_messages(save):
    given = {f"llm.input_messages.{n}.message.content": f"{n}" for n in range(12)}
    given |= {f"llm.input_messages.{n}.message.role": "user" for n in range(12)}
    given |= {"openinference.span.kind": "LLM", "llm.finish_reason": "length"}
    for n, (kind, text) in enumerate([("reasoning", "Hmm"), ("text", "Hi")]):
        block = f"llm.output_messages.0.message.contents.{n}.message_content"
        given |= {f"{block}.type": kind, f"{block}.text": text}
    path = save(span(dict(sorted(given.items()))))
    assert replies_in(path) == [Reply("Hi", "Hmm", ending=Ending.LENGTH)]
    assert chats_in(path) == [[said("user", f"{n}") for n in range(12)]]


def test_phoenixs_table_of_spans(tmp_path):
    def row(kind, text):
        return {
            "name": "s",
            "span_kind": kind,
            "context.span_id": "1",
            "start_time": "2026-01-01",
            "attributes.error.type": None,
            "attributes.llm.output_messages": text and [{"message.content": text}],
        }

    table = pyarrow.Table.from_pylist([row("LLM", FINE), row("TOOL", None)])
    parquet.write_table(table, tmp_path / "spans.parquet")
    assert replies_in(tmp_path / "spans.parquet") == [Reply(FINE)]


def result(prompt, response, **more):
    about = {"promptIdx": 0, "testIdx": 0, "provider": {"id": "openai:m", "label": ""}}
    return about | {"prompt": {"raw": prompt}, "vars": {"text": LOOP}, "response": response} | more


@pytest.mark.parametrize("is_whole", [True, False])
def test_promptfoo(save, is_whole):
    cut_off = {"output": "And so", "finishReason": "length", "tokenUsage": {"completion": 9}}
    results = [
        result("Hi", cut_off, error="Expected output to contain 5", failureReason=1),
        result(json.dumps(ASKED), {"output": CALLED["tool_calls"]}),
        result("[1]", {"output": {"a": 1}}),
        result("Hi", {"error": "busy"}, error="busy", failureReason=2),
        result("Hi", None, error="late", failureReason=2),
    ]
    whole = {"evalId": "e", "results": {"version": 3, "results": results}, "vars": ["text"]}
    path = save(whole if is_whole else jsonl(*results))
    assert replies_in(path) == [
        Reply("And so", ending=Ending.LENGTH, tokens=9),
        Reply(tool_calls=(ToolCall(**WEATHER),)),
        Reply('{"a": 1}'),
        *(Reply(ending=Ending.ERROR, error=cause) for cause in ("busy", "late")),
    ]
    assert chats_in(path)[:3] == [[said("user", "Hi")], ASKED, [said("user", "[1]")]]
    assert scan(path, group_by="model").groups[0].values == ("openai:m",)


def webui(*replies):
    """One question, and replies that a user regenerated."""
    tree = {"u": said("user", "Weather?", parentId=None)}
    tree |= {f"a{n}": said("assistant", "", parentId="u") | r for n, r in enumerate(replies)}
    chat = {"params": {"system": "Be brief"}, "history": {"messages": tree}}
    return [{"id": "c", "chat": chat | {"messages": [tree["u"], tree[f"a{len(replies) - 1}"]]}}]


def test_open_webui_counts_the_replies_that_a_user_regenerated(save):
    failed = {"error": {"content": "busy"}}
    path = save(webui({"content": LOOP, "model": "a"}, failed, {"content": FINE, "model": "b"}))
    found = scan(path, group_by="model")
    assert (found.total, found.stuck, found.failed) == (2, 1, 1)
    assert [(group.values, group.stuck) for group in found.groups[:2]] == [(("a",), 1), (("b",), 0)]


def as_items(rounds):
    thought = {"type": "reasoning", "content": [{"type": "output_text", "text": "a < b\nSo"}]}
    called = {"type": "function_call", "call_id": "c1", **WEATHER}
    rain = [{"type": "input_text", "text": "Rain"}]
    answer = {"type": "function_call_output", "call_id": "c1", "output": rain}
    last = {"type": "message", "content": [{"type": "output_text", "text": "Wet."}]}
    return [thought, *[called, answer] * rounds, last]


def as_html(rounds):
    thought = '<details type="reasoning" done="true">\n<summary>Thought</summary>\n'
    thought += "&gt; a &lt; b\n&gt; So\n</details>\n"
    arguments = html.escape(json.dumps(WEATHER["arguments"]))
    called = (
        f'<details type="tool_calls" done="true" id="c1" name="weather" arguments="{arguments}"'
    )
    called += ' result="&quot;Rain&quot;">\n<summary>Tool Executed</summary>\n</details>\n'
    return thought + called * rounds + "Wet."


@pytest.mark.parametrize(("field", "written"), [("output", as_items), ("content", as_html)])
def test_open_webui_keeps_all_rounds_of_calls_in_one_reply(save, field, written):
    path = save(webui({field: written(1)}))
    assert replies_in(path) == [Reply("", "a < b\nSo", (ToolCall(**WEATHER),)), Reply("Wet.")]
    thinking = CALLED | {"reasoning_content": "a < b\nSo"}
    assert chats_in(path) == [ASKED, [*ASKED, thinking, ANSWERED[-1]]]
    cycle = written(20)[:-1] if field == "output" else written(20).removesuffix("Wet.")
    found = scan(save(webui({field: cycle})))
    assert (found.total, found.conversations, found.stuck_conversations) == (20, 1, 1)


@pytest.mark.parametrize(
    ("reason", "is_failed"),
    [("STOP", False), ("SPII", True), ("OTHER", True), ("UNEXPECTED_TOOL_CALL", True), (5, True)],
)
def test_geminis_other_endings_are_failures(save, reason, is_failed):
    piece = {"content": {"parts": [{"text": "Hi"}]}}
    last = {"candidates": [piece | {"finishReason": reason}]}
    for log in (jsonl(last), events({"candidates": [piece]}, last)):
        assert [reply.failed for reply in replies_in(save(log))] == [is_failed]


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        ("apply_patch_call", {"operation": {"type": "create_file", "diff": LOOP}}),
        ("shell_call", {"action": {"commands": [LOOP]}}),
        ("code_interpreter_call", {"code": LOOP}),
    ],
)
def test_a_providers_own_tools_are_calls_and_cannot_be_replayed(save, kind, given):
    item = {"type": kind, "call_id": "c", **given}
    (reply,) = replies_in(save({"object": "response", "status": "completed", "output": [item]}))
    assert [(one.name, LOOP in one.arguments) for one in reply.tool_calls] == [(kind, True)]
    with pytest.raises(InputError, match=f"'{kind}' cannot be replayed"):
        read_prompts(save({"input": [said("user", "Hi"), item, said("user", "Go on")]}))


def test_a_log_whose_turns_cannot_be_checked_for_cycles_says_so(save, ihtox):
    response = chat(None, "tool_calls", tool_calls=[call("{}")])
    kept_by_provider = {"input": [{"type": "function_call_output", "call_id": "c", "output": "a"}]}
    for row, unchecked in [
        (response, 20),
        ({"request": kept_by_provider, "response": response}, 20),
        ({"request": {"messages": ASKED}, "response": response}, 0),
        (chat(FINE), 0),
    ]:
        path = save(jsonl(*[row] * 20))
        assert scan(path).unchecked_for_cycles == unchecked
        printed = " ".join(ihtox("scan", path)[1].split())
        assert ("20 outputs with tool calls could not be checked" in printed) == bool(unchecked)
