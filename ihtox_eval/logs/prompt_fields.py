"""The fields of a row of prompts: their other spellings, near misses, and right answers."""

import re
from difflib import get_close_matches
from functools import lru_cache

from ihtox_eval.logs.fields import OUTPUT_NAMES, named
from ihtox_eval.wire.turns import has_metadata
from ihtox_eval.wire.values import Json, as_text, decoded

CHECKS = (
    *("schema", "expected", "expected_json", "final_answer", "defines"),
    *("min_items", "min_words", "must_repeat"),
)
ANSWERS = (
    *("ground_truth", "ground_truths", "gold", "gold_answer", "golden_answer", "golden_answers"),
    *("correct_answer", "right_answer", "true_answer", "gt_answer", "answer_key", "ideal"),
    *("reference_answer", "reference", "references", "answers", "answer", "target"),
)
"""What data sets call the right answer. Beside an earlier name, `answer` is a model's."""
SYNONYMS = (
    *("question", "instruction", "input", "query", "problem", "turns", "inputs", "user_prompt"),
    *("user_message", "user_input", "input_text", "prompt_text"),
)
VAGUE = ("text", "content", "message")
"""These hold a prompt in a list of prompts, but the response in a log."""

EXTRAS = ("system", "tools", "tool_choice", "response_format", "stop")
"""What goes to the model beside the prompt."""
PROMPTS = ("prompt", "messages", *SYNONYMS)
WRAPPERS = ("request", "request_body", "body", "params", "kwargs", "input")
"""Logs keep the request under one of these."""

_IDS = (
    "id",
    "customid",
    "promptid",
    "questionid",
    "caseid",
    "testid",
    "taskid",
    "requestid",
    "uid",
)
_LONGEST_ID = 200  # characters
_LONGEST_ANSWER = 60  # characters: no reply can be expected to match more, word for word
_SPELL_CHECKED = (*CHECKS, *EXTRAS)
_SPELLINGS = {
    "messages": "conversations conversation contents chat",
    "prompt": "prompts",
    "user": "",
    "system": "system_prompt system_message system_instruction instructions",
    "tools": "functions",
    "tool_choice": "tool_config",
    "stop": "stop_sequences",
    "schema": "json_schema",
    "expected": "expect expects expected_text",
    "generation_config": "gen_config",
}


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


_KNOWN = {_bare(name): name for name in (*_SPELL_CHECKED, *SYNONYMS, *VAGUE, *ANSWERS, *_SPELLINGS)}
_KNOWN |= {_bare(other): name for name, others in _SPELLINGS.items() for other in others.split()}


def known_name(name: str) -> str | None:
    """Our name for a field, whatever its case and separators."""
    return _KNOWN.get(_bare(name))


def own_id(record: Json) -> str | None:
    """The user's name for a row, whatever the case and separators of its field."""
    fields = {_bare(name): value for name, value in record.items()}
    given = (fields.get(name) for name in _IDS)
    texts = (str(value).strip() for value in given if type(value) in (str, int))
    return next((text[:_LONGEST_ID] for text in texts if text), None)


def renamed(record: Json) -> Json:
    """The fields that hold something, under our names for them."""
    row: Json = {}
    for key, value in record.items():
        if value is None or value == "" or value != value:  # pandas writes NaN for what is missing
            continue
        name = known_name(key)
        if name is None and (meant := _near_miss(key)):
            raise ValueError(
                f"the field {key!r} is not known, but is much like {meant!r}. Rename it to that, "
                "or to something else if it is to be ignored"
            )
        if row.setdefault(name or key, value) != value:
            raise ValueError(f"{key!r} and another field both give {name!r}. Remove one")
    return row


@lru_cache(maxsize=1024)
def _near_miss(name: str) -> str | None:
    bare = _bare(name)[:100]
    if bare.endswith(("id", "version", "name")):
        return None
    if bare.startswith("expect") and "json" in bare and not bare.endswith("schema"):
        return "expected_json"
    if bare.startswith("expect") or bare.endswith("schema"):
        return "schema" if bare.endswith("schema") else "expected"
    # The first letter keeps `n_words`, a usual statistic, from being taken for `min_words`.
    alike = [_bare(known) for known in _SPELL_CHECKED if known[0] == bare[:1]]
    return next((_KNOWN[close] for close in get_close_matches(bare, alike, 1, 0.8)), None)


def answer_check(row: Json, fields: Json) -> Json:
    """A data set's right answer as a check. Raises ValueError if it is unfit, and the only one."""
    name = next((name for name in ANSWERS if name in row and _is_right_answer(name, row)), None)
    if name is None or fields.keys() & {"expected", "expected_json", "final_answer"}:
        return {}
    spellings = given if isinstance(given := decoded(row[name]), list) else [given]
    # GSM8K gives the working, and the answer after this mark.
    texts = [as_text(one).rpartition("\n#### ")[2].strip() for one in spellings]
    texts = [text.rstrip(".。") or text for text in texts]
    if not any(texts):
        return {}
    if any(isinstance(one, dict | list) for one in spellings):
        problem = "holds JSON. Name it 'expected_json' to have it compared field by field"
    elif max(map(len, texts)) > _LONGEST_ANSWER:
        problem = "is too long to look for in a reply. Give the words that matter as 'expected'"
    elif name == "answer" and len(texts) > 1:
        problem = "is a list. Name it 'answers' if one will do, or 'expected' if all are needed"
    # A number or an option's letter may turn up anywhere in the working.
    elif all(len(text) == 1 or re.fullmatch(r"-?[\d,.]+", text) for text in texts):
        return {"final_answer": texts}
    else:
        return {"expected": [texts]}
    if fields.keys() & CHECKS or name == "target":  # a long target is one way to translate
        return {}
    raise ValueError(f"{name!r} {problem}, or rename it to 'response' if it is to be ignored")


def _is_right_answer(name: str, row: Json) -> bool:
    if "turns" in row:  # MT-Bench's references are for a judge, one for each turn
        return False
    if name == "target":  # beside anything else it may be a language or an audience
        return "input" in row or "question" in row
    is_logged = "model" in row or has_metadata(row)
    return name != "answer" or not is_logged or bool(named(row, OUTPUT_NAMES[0]))
