"""Whether an answer holds what its prompt asks for."""

import re
from collections.abc import Iterator
from typing import Any

from ihtox_eval.prompts import prose
from ihtox_eval.prompts.calls import Call, calls_in
from ihtox_eval.prompts.json_difference import first_difference
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.prompts.schemas import Schema, misfit
from ihtox_eval.text import code_blocks as blocks
from ihtox_eval.text.replies import Reply

_THINKING = re.compile(r"<(think|thinking)>.*?(</\1>|\Z)", re.S)


def has_checks(prompt: Prompt) -> bool:
    """Whether any answer could fail `failed_check`."""
    optional = (prompt.json_schema, prompt.format_schema, prompt.expected_json, prompt.defines)
    others = (prompt.tools, prompt.expected, prompt.final_answer, prompt.must_repeat)
    sizes = (prompt.min_items, prompt.min_words)
    return any(check is not None for check in optional) or any(others) or any(sizes)


def failed_check(prompt: Prompt, reply: Reply) -> str | None:
    """The first check that `reply` fails, in a few words."""
    return next(filter(None, _failures(prompt, reply)), None)


def answer_text(reply: Reply) -> str:
    """The text without inline reasoning, whose opening tag a chat template may have written."""
    return _THINKING.sub("", reply.text).rpartition("</think>")[2]


def _failures(prompt: Prompt, reply: Reply) -> Iterator[str | None]:
    text, calls = answer_text(reply), []
    if prompt.tools or (reply.tool_calls and has_checks(prompt)):
        try:
            calls = calls_in(text, reply.tool_calls, prompt.functions)
        except ValueError:
            yield "a tool call is not valid JSON"
    if prompt.tools:
        yield from _call_failures(prompt, calls)
    # A format applies to the model's text, which a turn that calls a tool need not have.
    if (schema := prompt.format_schema) is not None and not calls:
        yield _json_failure(text, schema, [], is_whole=True)
    arguments = [given for _, given in calls]
    if prompt.json_schema is not None:
        yield _json_failure(text, prompt.json_schema, arguments, is_whole=False)
    if prompt.expected_json is not None:
        yield _difference_in(text, prompt.expected_json, arguments)

    said = list(_leaves(arguments)) if reply.tool_calls else []
    answer = "\n".join([text, *said])
    if prompt.defines is not None:
        sources = [text, *_leaves(arguments)]
        code = [statement for source in sources for statement in blocks.python_in(source)]
        yield None if code else "no Python that parses"
        defined = set(blocks.defined_names(code))
        yield from (f"{name} is not defined" for name in prompt.defines if name not in defined)
    for group in prompt.expected:
        spellings = [group] if isinstance(group, str) else group
        if not any(prose.mentions(answer, wanted) for wanted in spellings):
            yield f"{spellings[0]!r} is missing"
    if prompt.final_answer and not any(prose.concludes(answer, w) for w in prompt.final_answer):
        yield f"the final answer is not {prompt.final_answer[0]!r}"
    if prompt.min_items and (items := prose.count_items(answer)) < prompt.min_items:
        yield f"{items} distinct items of {prompt.min_items}"
    for wanted, times in prompt.must_repeat.items():
        if (found := prose.count_mentions(answer, wanted)) != times:
            yield f"{wanted!r} occurs {found} times, not {times}"
    if prompt.min_words and (words := prose.count_words(answer)) < prompt.min_words:
        yield f"{words} of {prompt.min_words} words"


def _call_failures(prompt: Prompt, calls: list[Call]) -> Iterator[str]:
    functions, chosen = prompt.functions, prompt.chosen_tool
    if not calls and (chosen or prompt.tool_choice == "required"):
        yield "no tool call"
    for name, arguments in calls:
        if not isinstance(name, str) or name not in functions:
            yield f"there is no tool {str(name)[:40]!r}"
        elif prompt.tool_choice == "none" or chosen not in (None, name):
            yield f"tool_choice forbids calling {name}"
        elif problem := misfit(arguments, {"type": "object"}) or misfit(arguments, functions[name]):
            yield f"the arguments of {name} do not fit: {problem}"


def _json_failure(text: str, schema: Schema, arguments: list[Any], is_whole: bool) -> str | None:
    try:
        values = [blocks.parse_json(text)] if is_whole else arguments + blocks.json_in(text)
    except ValueError:
        return "not valid JSON"
    problems = [misfit(value, schema) for value in values]
    if None in problems:
        return None
    return f"the JSON does not fit the schema: {problems[0]}" if problems else "no JSON"


def _difference_in(text: str, expected: Any, arguments: list[Any]) -> str | None:
    try:
        values = arguments + blocks.json_in(text)
    except ValueError:
        return "not valid JSON"
    # Prose around the answer can hold a list such as [1], so report on a value of the right kind.
    values.sort(key=lambda value: type(value) is not type(expected))
    differences = [first_difference(value, expected) for value in values]
    return None if None in differences else next(iter(differences), "no JSON")


def _leaves(value: Any) -> Iterator[str]:
    """The texts and numbers in parsed JSON, in order and without its escapes."""
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict | list):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
        else:
            yield str(value)
