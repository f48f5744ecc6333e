import pytest
from benchmark_data import ADD
from hypothesis import given
from hypothesis import strategies as st

from ihtox_eval.tasks.humaneval.extraction import extract_program

RIGHT = "def total(xs: List[int]) -> int:\n    return sum(xs)\n"
WRONG = "def total(xs):\n    return 0\n"
CACHED = """import functools
@functools.cache
def _same(x):
    return x
def total(xs):
    return sum(map(_same, xs)) + ZERO
ZERO = 0
"""
SHOWN = "def h(x):\n    return x\n>>> h(1)\n1\ndef total(xs):\n    return h(sum(xs))\n"
RESPONSES = {
    "body": "    return sum(xs)\n",
    "body, then prose": "    return sum(xs)\n```\nThat's it.",
    "body, then a cut-off line": "    return sum(xs)\n\nx = [1,\n",
    "preamble and fence": f"Sure, here is the function:\n\n```python\n{RIGHT}```\nIt adds them.",
    "leading space": f" Sure:\n```python\n{RIGHT}```",
    "bare fence": f"```\n{RIGHT}```",
    "fence after text": f"Here it is: ```python\n{RIGHT}```",
    "fence after inline code": f"Here is `total`: ```python\n{RIGHT}```\nDone.",
    "fence after inline fences": f"Here is ```total```: ```python\n{RIGHT}```\nDone.",
    "example between functions": f"```python\n{SHOWN}```",
    "example between functions, no fence": SHOWN,
    "example before an import": f"```python\n>>> total([1])\n{CACHED}```",
    "example before a body's helper": "```\n    return h(xs)\n>>> 1\ndef h(x): return sum(x)\n```",
    "constant after prose": "So:\n```python\nN = 0\ndef total(xs):\n    return sum(xs, N)\n```",
    "unclosed fence": f"```python\n{RIGHT}",
    "CRLF": f"Here:\n```python\n{RIGHT}```".replace("\n", "\r\n"),
    "no fence": f"Here it is.\n{RIGHT}\nThis function's job is to add.",
    "fenced body": "The body:\n```python\n    return sum(xs)\n```",
    "fence in a list": "1. Write:\n   ```python\n   def total(xs):\n       return sum(xs)\n   ```",
    "signature quoted first": f"```python\n{ADD['prompt']}```\nNow:\n```python\n{RIGHT}```",
    "signature quoted last": f"```python\n{RIGHT}```\nFor:\n```python\n{ADD['prompt']}```",
    "shell block first": f"```bash\npip install nothing\n```\n```python\n{RIGHT}```",
    "wrong example": f"```python\n{RIGHT}assert total([1]) == 9\nn = total(None)\nprint(n)\n```",
    "endless example": f"```python\n{RIGHT}while True:\n    total([1])\n```",
    "example's import": f"```python\n{RIGHT}```\nUse:\n```python\nfrom solution import total\n```",
    "line quoted again": f"```python\n{RIGHT}```\nNote:\n```python\nreturn sum(xs)\n```",
    "loop, cut off": f"```python\n{RIGHT * 40}def total(xs):\n    return s",
    "draft in reasoning": f"<think>```python\n{WRONG}```</think>\n```python\n{RIGHT}```",
    "helper and constant": f"```python\n{CACHED}```",
    "future import": f"```python\nfrom __future__ import annotations\n{RIGHT}```",
    "lambda": "```python\ntotal = lambda xs: sum(xs)\n```",
    "fence in a string": '```python\ndef total(xs):\n    return sum(xs) + len("```") - 3\n```',
}


def total_of(response):
    names = {}
    exec(extract_program(ADD["prompt"], "total", response), names)
    return names["total"]([3, 4])


@pytest.mark.parametrize("name", RESPONSES)
def test_a_right_answer_is_found(name):
    assert total_of(RESPONSES[name]) == 7


@pytest.mark.parametrize(
    "response", ["", "I cannot.", "```", "\0", "    return " + "1 + " * 5000 + "1", "(" * 500]
)
def test_without_usable_code_the_prompt_stays_unfinished(response):
    assert total_of(response) is None


def test_a_wrong_answer_stays_wrong():
    assert total_of(f"```python\n{WRONG}```") == 0


@given(st.lists(st.sampled_from([*RIGHT.split(" "), "```", "\n", "    ", '"""', "\r", "\ud800"])))
def test_any_text_gives_a_program_that_parses(pieces):
    compile(extract_program(ADD["prompt"], "total", " ".join(pieces)), "program", "exec")
