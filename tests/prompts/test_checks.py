"""Each check passes the right answers in their usual forms, and fails the others."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from ihtox_eval.prompts.checks import failed_check, has_checks
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.text.replies import Reply, ToolCall

CITY = {"type": "object", "required": ["city"], "properties": {"city": {"type": "string"}}}
DAYS = {"type": "object", "properties": {"days": {"type": "integer"}, "code": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": CITY}},
    {"type": "function", "function": {"name": "forecast", "parameters": DAYS}},
]
CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'
FUNCTION = "def add(a, b):\n    return a + b\n"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('ab"\\[]{}`\n', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("k}", max_size=2), inner),
    max_leaves=6,
)
FRAMES = ["%s", "```json\n%s\n```", "Here it is: %s", "See [this]:\n\n```\n%s\n```\nUse {x}."]


def failure(answer, **fields):
    reply = Reply(answer) if isinstance(answer, str) else answer
    return failed_check(Prompt(prompt="Hi", **fields), reply)


def called(name, arguments):
    return Reply(tool_calls=(ToolCall(name, arguments),))


@settings(max_examples=20)
@given(st.lists(st.fixed_dictionaries({"k": VALUES}), min_size=1, max_size=2), st.booleans())
def test_json_is_found_whole_and_no_beginning_of_it_passes(value, indented):
    written = json.dumps(value, indent=1 if indented else None)
    same, any_json = Prompt(prompt="Hi", schema={"const": value}), Prompt(prompt="Hi", schema={})
    for frame in FRAMES:
        assert failed_check(same, Reply(frame % written)) is None
        for end in range(len(written)):
            assert failed_check(any_json, Reply(frame % written[:end]))


@pytest.mark.parametrize(
    ("fields", "right", "wrong"),
    [
        (
            {"schema": {}},
            ["42", 'The result is {"a": 1}.', '```json\n{"a": 1}\n```\n```python\n{"a": b}\n```'],
            [
                "",
                "Sure!",
                "NaN",
                '{"a": NaN}',
                "[1, Infinity]",
                "{'a': 1}",
                '{"a": 1,}',
                "[" * 5000,
            ],
        ),
        (
            {"schema": {}},
            ["The numbers:\n[1, 2]", 'Done: `["a"]`'],
            ["As [1] shows, no.", '[{"a": 1}}, {"b": 2}', '{"a": 1}, {"b', '[{"a": 1}, ...]'],
        ),
        (
            {"schema": CITY},
            ['{"city": "Oslo"}', called("any", '{"city": "Oslo"}')],
            ['{"city": 1}', '[{"city": "Oslo"}]', '{"town": {"city": "Oslo"}}'],
        ),
        (
            {"response_format": {"type": "json_object"}},
            [' {"a": 1}\n', '<think>Hmm</think>{"a": 1}'],
            ["[1]", '```json\n{"a": 1}\n```', 'Here: {"a": 1}'],
        ),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": CITY}}},
            ['{"city": "Oslo"}'],
            ["{}"],
        ),
        (
            {"response_format": {"type": "json_object"}, "tools": TOOLS},
            [called("weather", '{"city": "Oslo"}'), "{}"],
            ["Sunny"],
        ),
        (
            {"expected": 5},
            ["5", "It is 5.", "$5.00", "5km", "3-5", "答案是5个", '{"n":5}', "- 5", "**5**"],
            ["15", "51", "5.5", "0.5", ".5", "-5", "−5", "5,000", "A5", "A15", "1/5", "12:05"],
        ),
        ({"expected": "1,500"}, ["1500", "1,500.0", "1{,}500"], ["11,500", "1,5000", "1.500"]),
        ({"expected": [-0.25, 1e3]}, ["-0.25 and 1000", "1,000; −.25"], ["0.25 and 1000", "-0.25"]),
        ({"expected": "1/2"}, [r"\frac{1}{2}", "x = 1/2.", "½"], ["11/2", "1/20", "0.1/2"]),
        ({"expected": 101}, ["101₂"], ["10¹"]),
        ({"expected": "007"}, ["Agent 007"], ["7", "0070"]),
        (
            {"expected": ["New York", ["colour", "color"], "C++", "北京"]},
            ["NEW\nYORK's color, in c++: 在北京市"],
            ["New Yorker colour C++ 北京", "New York colours C++ 北京", "New York color C 北京"],
        ),
        (
            {"expected": "Zürich"},
            [called("f", '{"to": "Z\\u00fcrich"}'), "<think>Bern</think>Zürich", "Zu\u0308rich"],
            [
                Reply("Bern", "Zürich"),
                "<think>Zürich</think>Bern",
                "<think>Zürich",
                "Zürich</think>",
            ],
        ),
        (
            {"final_answer": 12},
            [
                "7 + 5 = 12",
                "First 7.\n**Answer:** 12\nCheck: 12 - 5 = 7.",
                "So $\\boxed{12}$.\nThat took 3 steps.",
                "First 7.\n#### 12",
                "There are 12 apples in 3 boxes.\nI hope this helps!",
                "The answer is 7. No, wait. The final answer is:\n\n12 (as 12 - 5 = 7)",
                "Answer:\nFirst there are 7.\nThen there are 12.",
            ],
            ["", "12 - 5 = 7", "First 12.\nAnswer: 7", "First 12. Then 7.", "Answer: 112"],
        ),
        (
            {"final_answer": ["Mia", "her"]},
            ["Kim is first. So it is Mia."],
            ["Not Mia. It is Kim."],
        ),
        (
            {"defines": ["add"]},
            [
                FUNCTION,
                f"Sure:\n```python\n{FUNCTION}```\nIt prints:\n```\n3 is the sum\n```",
                f"Here you are.\n\n{FUNCTION}\nThis adds them.",
                "1. Write it:\n   ```py\n   def add(a, b):\n       return a + b\n   ```",
                "```\nadd = lambda a, b: a + b\n```",
                f"raise SystemExit\n{FUNCTION}",
                called("write", json.dumps({"code": FUNCTION})),
            ],
            [
                "add",
                "def add(a, b):",
                'def add(a, b):\n    """Adds."""\n    pass',
                f"```python\n{FUNCTION}",
                f"{FUNCTION}\ndef more(",
                FUNCTION.replace("add", "plus"),
                "```js\nfunction add(a, b) { return a + b }\n```",
            ],
        ),
        (
            {"defines": ["Stack", "pop"]},
            ["class Stack:\n    def pop(self):\n        return self.items.pop()"],
            ["class Stack:\n    def push(self, x):\n        self.x = x\n    def pop(self): ..."],
        ),
        ({"defines": []}, ["import os\nprint(os.name)"], ["Sure", "[]", "```\nimport os\n```"]),
        (
            {"min_items": 4},
            [
                "Here:\n1. fig\n2. pear\n3) plum\n**4.** lime",
                "- fig\n- pear\n* plum\n• lime",
                "fig\npear\nplum\nlime",
                "fig, pear, plum, and lime",
                "1. fig 2. pear 3. plum 4. lime",
                "- Soft: fig, pear, plum\n- Sour: lime, lemon, yuzu",
                "| fig |\n| pear |\n| plum |\n| lime |",
                "1、无花果\n2、梨\n3、李子\n4、青柠",
            ],
            [
                "1. fig\n2. pear\n3. Fig.\n4. pear\n5. fig",
                "Sure!\n1. fig\n2. pear\n3. plum\n4.\nEnjoy!",
                "1. Nile: Egypt, Sudan, Uganda, Kenya",
                "Fruit:\nfig\npear\nplum",
                "Well, I could write such a list for you now, but, sadly, I have no time for it.",
            ],
        ),
        (
            {"min_words": 4},
            ["It's a well-lit room", "天空很蓝", '{"a":"b","c":"d"}'],
            ["a b - c !"],
        ),
        (
            {"tools": TOOLS},
            [
                "It is sunny.",
                '{"name": "Ada"}',
                called("weather", '{"city": "Oslo"}'),
                called("forecast", ""),
            ],
            [
                called("news", "{}"),
                called("weather", '{"city": "Os'),
                called("weather", '{"city": 3}'),
                called("forecast", "[]"),
                CALL[:-1],
                CALL.replace("weather", "news"),
                f"<tool_call>{CALL}</tool_call><tool_call>{CALL[:-2]}",
                "<tool_call>weather in Oslo</tool_call>",
                "<tool_call><function=forecast><parameter=days>few</parameter></function>",
            ],
        ),
        (
            {"tools": TOOLS, "tool_choice": "required"},
            [
                CALL,
                f"One moment.\n<tool_call>\n{CALL}\n</tool_call>",
                f"<tool_call>[{CALL}]</tool_call>",
                f"[TOOL_CALLS][{CALL}]",
                CALL.replace("arguments", "parameters"),
                json.dumps({"name": "weather", "arguments": '{"city": "Oslo"}'}),
                "<tool_call>\n<function=forecast>\n<parameter=days>\n3\n</parameter>\n"
                "<parameter=code>\n7\n</parameter>\n</function>\n</tool_call>",
            ],
            ["It is sunny.", f"<think>{CALL}</think>"],
        ),
        (
            {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "weather"}}},
            [CALL],
            ["", called("forecast", "{}")],
        ),
        ({"tools": TOOLS, "tool_choice": "none"}, ["It is sunny."], [CALL]),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_right_and_wrong_answers(fields, right, wrong):
    assert [(answer, said) for answer in right if (said := failure(answer, **fields))] == []
    assert [answer for answer in wrong if not failure(answer, **fields)] == []
    prompt = Prompt(prompt="Hi", **fields)
    assert has_checks(prompt)
    assert Prompt.model_validate_json(prompt.to_json()) == prompt


@given(st.integers(-30, 3000), st.lists(st.integers(-30, 3000), max_size=4))
def test_a_number_is_found_only_if_it_was_written(wanted, written):
    for numbers in (written, [*written, wanted], [wanted * 10 + 1]):
        text = "We saw " + " and ".join(f"{number:,}" for number in numbers) + "."
        assert (failure(text, expected=wanted) is None) == (wanted in numbers)


def test_a_failure_says_what_is_wrong():
    assert "$.city" in failure('{"city": 1}', schema=CITY)
    assert failure("- a\n- b", min_items=3) == "2 distinct items of 3"
    assert failure("Oslo", expected=["Oslo", "Bern"]) == "'Bern' is missing"


def test_without_checks_anything_passes():
    prompt = Prompt(prompt="Hi", response_format={"type": "text"}, stop="\n")
    assert not has_checks(prompt)
    assert failed_check(prompt, called("f", "{")) is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"schema": {"type": "text"}}, "not a valid JSON Schema: at $.type"),
        ({"schema": {"pattern": "("}}, "not a valid JSON Schema"),
        ({"schema": {"city": "string"}}, "no keyword"),
        ({"schema": {"items": {"$ref": "#/$defs/gone"}}}, "$defs/gone"),
        ({"schema": {"$ref": "#"}}, "back to itself"),
        ({"schema": {"maximum": float("nan")}}, "nan is not a JSON value"),
        ({"expected": [" "]}, "not blank"),
        ({"expected": True}, "should be a number"),
        ({"expected": [[]]}, "empty list"),
        ({"defines": "a, b"}, "Python names"),
        ({"response_format": {"type": "xml"}}, "response_format should be"),
        ({"tools": TOOLS * 2}, "same name"),
        ({"tool_choice": "required"}, "not in tools"),
        ({"messages": [{"role": "user", "content": "Hi"}]}, "either prompt or messages"),
    ],
)
def test_a_check_that_cannot_work_is_refused(fields, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        Prompt(prompt="Hi", **fields)


def test_a_remote_reference_is_refused_and_never_fetched():
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with pytest.raises(ValidationError, match="Nothing is fetched"):
                Prompt(prompt="Hi", schema={"$ref": f"http://127.0.0.1:{server.server_port}/s"})
        finally:
            server.shutdown()
    assert asked == []


ORDER = {"items": [{"name": "bolt", "quantity": 12}, {"name": "nut", "quantity": 3}], "paid": True}
WRITTEN = json.dumps(ORDER)


@pytest.mark.parametrize(
    ("text", "difference"),
    [
        (f"As in [1]:\n{json.dumps(dict(reversed(ORDER.items())), indent=2)}", None),
        (WRITTEN.replace("12", "12.0"), None),
        # Both quantities occur in the text, so a check for substrings would pass this one.
        (WRITTEN.replace("12", "3", 1).replace("3}]", "12}]"), "$.items[0].quantity is 3, not 12"),
        (WRITTEN.replace("12", '"12"'), '$.items[0].quantity is "12", not 12'),
        (WRITTEN.replace("true", "1"), "$.paid is 1, not true"),
        (WRITTEN.replace("nut", "Nut"), '$.items[1].name is "Nut", not "nut"'),
        (json.dumps({"items": ORDER["items"]}), "$.paid is missing"),
        (json.dumps(ORDER | {"a b": None}), '$["a b"] is not expected'),
        (json.dumps(ORDER | {"items": ORDER["items"][:1]}), "$.items has 1 items, not 2"),
        (f"See [1] and {WRITTEN.replace('true', 'null')}", "$.paid is null, not true"),
        (f"[{WRITTEN}]", "$ is a list, not an object"),
        (WRITTEN[:-1], "not valid JSON"),
        ("Twelve bolts.", "no JSON"),
    ],
)
def test_expected_json_names_the_first_difference(text, difference):
    assert failure(text, expected_json=ORDER) == difference


@given(st.lists(VALUES, max_size=2), st.lists(VALUES, max_size=2))
def test_expected_json_passes_just_what_has_the_same_canonical_text(found, expected):
    is_same = json.dumps(found, sort_keys=True) == json.dumps(expected, sort_keys=True)
    assert (failure(json.dumps(found), expected_json=expected) is None) == is_same
    assert failure(json.dumps(found), expected_json=found) is None


def test_expected_json_takes_accents_in_either_form():
    one, other = {"caf\u00e9": ["Zo\u00eb"]}, {"cafe\u0301": ["Zoe\u0308"]}
    assert failure(json.dumps(one), expected_json=other) is None
    assert failure(json.dumps(other), expected_json=one) is None
    assert failure(json.dumps({"caf\u00e9": ["Zoe"]}), expected_json=other)


def test_expected_json_shows_where_long_texts_part():
    start = "Deliver to the side door of the warehouse on the north road, and ring at flat "
    difference = failure(json.dumps([start + "12"]), expected_json=[start + "21"])
    assert difference == '$[0] is "…d ring at flat 12", not "…d ring at flat 21"'


def test_expected_json_reads_tool_arguments_and_an_empty_list_is_a_check():
    reply = Reply(tool_calls=(ToolCall("order", WRITTEN),))
    assert failed_check(Prompt(prompt="Order", expected_json=ORDER), reply) is None
    assert has_checks(Prompt(prompt="Any?", expected_json=[]))
