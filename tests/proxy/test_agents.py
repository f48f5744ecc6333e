"""Duplicate calls in one reply, and cycles over an agent's turns, in every API."""

import json
import random
import threading

import pytest
import requests
from other_apis import Responses
from streaming_server import LOOP, PATIENCE, STALL, Handler, called, prefill_of, said
from vendor_clients import ERRORS

from ihtox_eval.guard.duplicate_calls import ArrivingCalls, Duplicates
from ihtox_eval.guard.history import WITHHELD_AT, History
from ihtox_eval.text.replies import ToolCall
from ihtox_eval.wire.apis import GUARDED
from ihtox_eval.wire.base import CallPiece

both_ways = pytest.mark.parametrize("stream", [False, True])
OSLO, LIMA = (("weather", {"city": city}) for city in ("Oslo", "Lima"))
GREP, TEST, EDIT = (("bash", {"command": line}) for line in ("grep x a.py", "pytest", "sed -i"))


def making(*calls):
    pieces = (called(json.dumps(given), n, name) for n, (name, given) in enumerate(calls))
    return [step for steps in pieces for step in steps]


def tool_calls(calls):
    return tuple(ToolCall(name, json.dumps(given)) for name, given in calls)


def user(text):
    return {"role": "user", "content": text}


def turns(calls, result="(no output)"):
    messages = []
    for n, (name, given) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps(given)}
        call = {"id": f"c{n}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "Let me see.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": result.format(n=n)})
    return messages


@both_ways
def test_duplicate_calls_never_reach_the_client(start, api, stream):
    pair = start(lambda _: said("On it.") + making(OSLO, OSLO, LIMA, OSLO, LIMA, GREP))
    answer = pair.through(api, stream)
    assert (answer.text, answer.calls, answer.is_cut_off) == ("On it.", [OSLO, LIMA, GREP], False)
    assert answer.call_ids == ("call0", "call2", "call5") and len(pair.server.bodies) == 1
    assert (answer.record["repairs"], answer.record["duplicates"]) == (
        ["dropped duplicate calls"],
        3,
    )


@both_ways
def test_a_reply_of_endless_duplicates_is_cancelled_and_not_called_finished(start, api, stream):
    pair = start(lambda _: [*making(*[GREP] * 100), STALL])
    answer = pair.through(api, stream)
    assert (answer.calls, answer.is_cut_off, answer.record["outcome"]) == ([GREP], True, "ended")
    assert pair.server.cancelled.wait(PATIENCE)


@both_ways
def test_calls_that_were_asked_for_pass_unchanged(start, api, stream):
    pair = start(lambda _: making(*[("ping", {"host": "a"})] * 40))
    asked = {"messages": [user("Send forty pings to a.")]}
    assert pair.through(api, stream, **asked) == pair.through(api, stream, direct=True, **asked)


PAY, ROLL, SAY = ("pay", {"euros": 2}), ("roll_die", {"sides": 6}), ("say", {"text": "hi"})


@pytest.mark.parametrize(
    ("question", "calls", "kept"),
    [
        ("Roll for Ann, Bob and Cy.", [ROLL] * 3, [0, 1, 2]),
        ("Wirf drei Würfel.", [("wuerfeln", {})] * 3, [0, 1, 2]),
        ("Say hi twice.", [SAY] * 2, [0, 1]),
        ("Say hi 3 times.", [SAY] * 7, [0, 1, 2]),
        ("Go.", [("moveRobot", {"to": way}) for way in "llul"], [0, 1, 2, 3]),
        ("Fix it.", [TEST, EDIT, TEST], [0, 1, 2]),
        ("Fix it.", [("check", {}), ("edit", {}), ("check", {})], [0, 1, 2]),
        ("Blink it.", [("set_light", {"on": on}) for on in (True, False, True)], [0, 1, 2]),
        ("A tune.", [("play_note", {"note": note}) for note in "CCG"], [0, 1, 2]),
        ("Tell them.", [("send_mail", {"to": to}) for to in "aba"], [0, 1]),
        ("Fix it.", [TEST, EDIT] * 3 + [TEST], [0, 1]),
        ("Some background. " * 20 + "Now say hi to the three of us.", [SAY] * 3, [0, 1, 2]),
        ("Some background. " * 20 + "I have two cats. Now say hi.", [SAY] * 2, [0]),
        ("Two jokes, please.", [("get_joke", {})] * 2, [0, 1]),
        ("Two restaurants in Paris, please.", [("get_restaurants", {"city": "Paris"})] * 2, [0]),
        ("Pay Bob 2 euros.", [PAY] * 2, [0]),
        ("The weather for my top 3 cities?", [OSLO, LIMA] * 2, [0, 1]),
        ("Book it.", [("book", {"a": 1, "b": 2}), ("book", {"b": 2, "a": 1})], [0]),
    ],
)
def test_which_identical_calls_are_rightful(question, calls, kept):
    assert Duplicates(question).kept(tool_calls(calls)) == kept


@pytest.mark.parametrize("seed", range(200))
def test_a_stream_never_clears_a_call_that_is_then_dropped(seed):
    rng = random.Random(seed)
    kinds = [OSLO, LIMA, TEST, EDIT, *(("save", {"text": "x" * 300 + end}) for end in "ab")]
    calls, arriving = tool_calls(rng.choices(kinds, k=rng.randrange(1, 7))), ArrivingCalls()
    for number, call in enumerate(calls):
        arriving.add(CallPiece(number, call.name, ""))
        for at in range(0, len(call.arguments), size := rng.randrange(1, 30)):
            arriving.add(CallPiece(number, "", call.arguments[at : at + size]))
    kept = Duplicates("Go.").kept(calls)
    assert arriving.cleared >= 1 and kept[: arriving.cleared] == list(range(arriving.cleared))
    assert {calls[at] for at in kept} == set(calls)


def test_a_long_call_that_differs_from_the_one_before_is_not_held(start):
    script = making(*(("save", {"text": f"{n} " + " ".join(map(hex, range(99)))}) for n in "ab"))
    arrived, was_early = threading.Event(), []
    pair = start(lambda _: [*script, lambda: was_early.append(arrived.wait(PATIENCE))])
    for number, _ in enumerate(pair.create(stream=True)):
        if number == len(script):
            arrived.set()
    assert was_early == [True]


@both_ways
def test_a_call_that_goes_on_with_a_long_cycle_is_withheld(start, api, stream):
    pair = start(lambda _: said("Once more.") + making(GREP))
    answer = pair.through(api, stream, messages=[user("Why?"), *turns([GREP] * WITHHELD_AT)])
    assert (answer.calls, answer.is_cut_off, answer.record["outcome"]) == ([], True, "ended")
    assert answer.text.startswith("Once more.") and "The task is not finished" in answer.text
    assert 'bash({"command": "grep x a.py"})' in answer.text
    assert answer.record["cycle"]["calls"] == [{"name": "bash", "arguments": json.dumps(GREP[1])}]
    assert pair.metrics()['ihtox_repairs_total{repair="withheld a repeated call"}'] == 1


@both_ways
def test_an_earlier_suspicion_is_only_marked_and_counted(start, api, stream):
    pair = start(lambda _: said("Once more.") + making(GREP))
    asked = {"messages": [user("Why?"), *turns([GREP] * (WITHHELD_AT - 1))]}
    answer, direct = (pair.through(api, stream, way, **asked) for way in (False, True))
    assert answer._replace(record=None) == direct
    assert (answer.record["outcome"], answer.record["cycle"]["repeats"]) == ("suspected", 14)
    assert pair.metrics()['ihtox_requests_total{outcome="suspected"}'] == 1


@both_ways
def test_polling_is_left_alone(start, api, stream):
    poll = "job_status", {"id": 7}
    pair = start(lambda _: making(poll))
    asked = {"messages": [user("Wait for it."), *turns([poll] * 70, '{{"status": "running"}}')]}
    assert pair.through(api, stream, **asked) == pair.through(api, stream, direct=True, **asked)


ANSWERED = {"role": "assistant", "content": "Nothing there."}
NUDGED = [m for n in range(30) for m in (*turns([GREP]), user("Keep going."))]


@pytest.mark.parametrize(
    ("history", "call", "is_withheld"),
    [
        (turns([GREP, TEST] * 10), GREP, True),
        (turns([GREP] * 300), GREP, True),
        (NUDGED, GREP, True),
        (turns([GREP] * 20, "Error: no such file"), ("bash", {"command": "grep x b.py"}), False),
        (turns([GREP] * 20), EDIT, False),
        (turns([GREP] * 20, "Line {n} of the log"), GREP, False),
        ([*turns([GREP] * 20), user("I have added it. Look again.")], GREP, False),
        ([m for _ in range(20) for m in (*turns([GREP]), ANSWERED, user("And now?"))], GREP, False),
    ],
    ids=["two calls", "long", "nudged", "a fix", "new", "progress", "the user", "asked each time"],
)
def test_what_counts_as_a_long_cycle(history, call, is_withheld):
    cycle = History({"messages": [user("Why?"), *history]}).cycle_with(tool_calls([call]))
    assert bool(cycle and cycle.is_withheld) == is_withheld


@pytest.mark.parametrize(
    "path", ["/v1/messages", "/v1/responses", "/api/chat", "/chat/completions"]
)
@pytest.mark.parametrize("differ", [False, True])
def test_screenshots_that_differ_are_progress(path, differ):
    messages = [user("Find the button.")]
    for n in range(20):
        made, result = turns([("look", {})], "Done.")
        data = f"iVBOR{n * differ}"
        image = {"type": "image", "source": {"data": data}}
        messages += {
            "/v1/messages": [made, result | {"content": [image]}],
            "/v1/responses": [made, result | {"content": [{"type": "input_image", "url": data}]}],
            "/api/chat": [made, result | {"images": [data]}],
        }.get(path, [made, result, user([{"type": "image_url", "image_url": {"url": data}}])])
    chat = GUARDED[path].as_chat({GUARDED[path].input_field: messages})
    cycle = History(chat).cycle_with(tool_calls([("look", {})]))
    assert bool(cycle and cycle.is_withheld) != differ


@both_ways
def test_either_can_be_an_error(start, api, stream):
    pair = start(lambda _: making(GREP, GREP), settings=["guard_fails=true"])
    with pytest.raises(ERRORS, match="repeats the same tool calls"):
        pair.through(api, stream)
    pair.server.write = lambda _: making(GREP)
    with pytest.raises(ERRORS, match="repeats the same tool calls"):
        pair.through(api, stream, messages=[user("Why?"), *turns([GREP] * 20)])


def test_observing_counts_both_and_the_log_quotes_no_call(start, caplog):
    caplog.set_level("INFO")
    for observe, outcome in ((True, "stuck"), (False, "ended")):
        pair = start(lambda _: making(GREP), observe=observe)
        for count in (20, 7):
            pair.through("chat", True, messages=[user("Why?"), *turns([GREP] * count)])
        counts = pair.metrics()
        assert counts[f'ihtox_requests_total{{outcome="{outcome}"}}'] == 1
        assert counts['ihtox_requests_total{outcome="suspected"}'] == 1
    assert '"kind": "cycle of calls"' in caplog.text and "grep" not in caplog.text


@pytest.mark.parametrize(
    ("observe", "count", "outcome"),
    [
        *[(True, 20, "stuck"), (True, 7, "suspected"), (True, 0, "healthy")],
        *[(False, 20, "ended"), (False, 7, "suspected"), (False, 0, "healthy")],
    ],
)
def test_a_client_that_hangs_up_on_the_last_event_is_counted(start, observe, count, outcome):
    finish = b'{"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}'
    pair = start(lambda _: [*making(GREP), finish, b"[DONE]", STALL], observe=observe)
    body = {"model": "tiny", "stream": True, "messages": [user("Why?"), *turns([GREP] * count)]}
    with requests.post(f"{pair.url}/v1/chat/completions", json=body, stream=True) as response:
        assert b"data: [DONE]" in response.iter_lines()  # it reads no further, like OpenAI's SDK
    assert pair.server.cancelled.wait(PATIENCE)
    assert pair.metrics()[f'ihtox_requests_total{{outcome="{outcome}"}}'] == 1


@pytest.mark.parametrize(
    ("path", "field", "last_event"),
    [
        ("/v1/messages", "messages", b'"message_stop"'),
        ("/v1/responses", "input", b'"response.completed"'),
        ("/api/chat", "messages", b'"done": true'),
    ],
)
def test_observing_needs_no_more_than_the_last_event(start, monkeypatch, path, field, last_event):
    def answer_and_stay_open(handler, *arguments, answer=Handler.in_other_api):
        answer(handler, *arguments)
        handler.connection.settimeout(PATIENCE)
        handler.connection.recv(1)
        handler.server.cancelled.set()

    monkeypatch.setattr(Handler, "in_other_api", answer_and_stay_open)
    pair = start(lambda _: making(OSLO, OSLO, OSLO), observe=True)
    body = {"model": "tiny", "stream": True, "max_tokens": 500, field: [user("Why?")]}
    with requests.post(pair.url + path, json=body, stream=True) as response:
        assert any(last_event in line for line in response.iter_lines())
    assert pair.server.cancelled.wait(PATIENCE)
    assert pair.metrics()['ihtox_requests_total{outcome="stuck"}'] == 1


@both_ways
def test_a_call_before_a_loop_in_the_text_is_kept(start, api, stream):
    pair = start(lambda body: said(" Done.") if prefill_of(body) else making(OSLO) + said(LOOP))
    answer = pair.through(api, stream)
    assert (answer.calls, answer.is_cut_off, answer.record["outcome"]) == ([OSLO], True, "ended")


@both_ways
@pytest.mark.parametrize("signing", ["messages", "responses"])
def test_calls_with_signed_thinking_between_them_pass_unchanged(start, signing, stream):
    script = []
    for n, (name, given) in enumerate([OSLO, LIMA, OSLO]):
        script += [{"reasoning_content": f"Step {n}."}, {"signature": f"seal{n}"}]
        script += called(json.dumps(given), n, name)
    pair = start(lambda _: script)
    assert pair.through(signing, stream) == pair.through(signing, stream, direct=True)


@both_ways
def test_encrypted_reasoning_beside_a_call_outlasts_the_duplicates(start, stream):
    sealed = [{"type": "reasoning.encrypted", "data": "abc", "id": "call0", "index": 0}]
    pair = start(lambda _: [*making(OSLO, OSLO), {"reasoning_details": sealed}])
    got = pair.create(stream=stream)
    parts = [chunk.choices[0].delta for chunk in got] if stream else [got.choices[0].message]
    assert [block for one in parts for block in getattr(one, "reasoning_details", ())] == sealed
    assert {call.id for one in parts for call in one.tool_calls or ()} - {None} == {"call0"}


def test_a_call_that_we_write_takes_no_index_that_the_client_has(start):
    calls = enumerate([OSLO, OSLO, LIMA], 1)  # some gateways count the text as the first
    pair = start(lambda _: [s for n, (f, given) in calls for s in called(json.dumps(given), n, f)])
    pieces = [c for got in pair.create(stream=True) for c in got.choices[0].delta.tool_calls or ()]
    assert [(call.index, call.id) for call in pieces if call.id] == [(1, "call1"), (2, "call3")]


def test_calls_of_custom_tools_are_told_apart_by_their_input(start):
    made, script = [], []
    for n, text in enumerate(["ls", "pwd", "pwd", "aa"]):
        made.append({"id": f"c{n}", "type": "custom", "custom": {"name": "sql", "input": text}})
        pieces = [made[n] | {"custom": {"name": "sql"}}, *({"custom": {"input": c}} for c in text)]
        script += [{"tool_calls": [{"index": n, **piece}]} for piece in pieces]
    message = start(lambda _: script).post().json()["choices"][0]["message"]
    assert message["tool_calls"] == [made[0], made[1], made[3]]


def responded(pair, **fields):
    body = {"model": "tiny", "input": "Hi"} | fields
    return requests.post(f"{pair.url}/v1/responses", json=body).json()


def test_tools_of_one_name_in_two_namespaces_are_different_tools(start, monkeypatch):
    def item(index, *rest, plain=Responses.item):
        return plain(index, *rest) | {"namespace": ["mail", "wiki", "wiki"][index]}

    monkeypatch.setattr(Responses, "item", staticmethod(item))
    pair = start(lambda _: making(OSLO, OSLO, OSLO))
    output = responded(pair)["output"]
    assert [(call["namespace"], call["name"]) for call in output] == [
        ("mail", "weather"),
        ("wiki", "weather"),
    ]
    pair.server.write = lambda _: making(OSLO)
    result = {"type": "function_call_output", "call_id": "call0", "output": "Nothing."}
    for before, outcome in ((output[0], "ended"), (output[1], None)):
        answer = responded(pair, input=[user("Why?"), *[before, result] * 20])
        assert answer.get("ihtox", {}).get("outcome") == outcome


def test_a_server_that_keeps_the_conversation_gets_an_answer_to_every_call(start):
    answer = responded(start(lambda _: making(OSLO, OSLO)), previous_response_id="resp_0")
    assert [call["call_id"] for call in answer["output"]] == ["call0", "call1"]


@pytest.mark.parametrize("count", [3, 8, WITHHELD_AT])
def test_the_items_of_one_response_are_one_turn(count):
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    made, result = turns([GREP])
    items = [
        thought,
        {"type": "message", "role": "assistant", "content": made["content"]},
        {"type": "function_call", "call_id": "c0", **made["tool_calls"][0]["function"]},
        {"type": "function_call_output", "call_id": "c0", "output": result["content"]},
    ]
    as_items, as_chat = (
        History({"messages": [user("Why?"), *turn * count]}).cycle_with(tool_calls([GREP]))
        for turn in (items, [made, result])
    )
    assert as_items == as_chat == ((count, count == WITHHELD_AT) if count > 3 else None)


@pytest.mark.parametrize("is_new", [False, True])
def test_the_user_may_speak_in_the_message_that_holds_a_result(is_new):
    messages = [user("Why?")]
    for n in range(20):
        call = {"type": "tool_use", "id": f"c{n}", "name": GREP[0], "input": GREP[1]}
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": "(no output)"}
        words = "I have added it. Look again." if is_new and n == 19 else "Keep going."
        messages.append({"role": "assistant", "content": [call]})
        messages.append(user([result, {"type": "text", "text": words}]))
    history = History({"messages": messages})
    cycle = history.cycle_with(tool_calls([GREP]))
    assert (bool(cycle and cycle.is_withheld), history.question) == (not is_new, "Why?")


@pytest.mark.parametrize(
    ("question", "block", "made", "is_withheld"),
    [
        ("Run the test 20 times.", [TEST], 19, False),
        ("Run the test 20 times.", [TEST], 40, True),
        ("Edit and test, 12 times.", [EDIT, TEST], 11, False),
        ("Greet twenty guests, one by one.", [SAY], 19, False),
        ("Line 20 fails.", [GREP], 19, True),
        ("Pay Bob 20 euros.", [("pay", {"euros": 20})], 19, True),
    ],
)
def test_a_cycle_that_was_asked_for_is_not_withheld(question, block, made, is_withheld):
    history = History({"messages": [user(question), *turns(block * made)]})
    assert history.cycle_with(tool_calls(block[:1])).is_withheld == is_withheld
