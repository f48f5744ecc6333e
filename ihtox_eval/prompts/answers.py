"""A data set's column of right answers, as the check that it stands for."""

import re

from ihtox_eval.logs.fields import OUTPUT_NAMES, Json, named
from ihtox_eval.logs.prompt_fields import ANSWERS, CHECKS
from ihtox_eval.wire.messages import Turn, as_text, decoded

_LONGEST = 60  # characters: no reply can be expected to match more, word for word


def answer_check(row: Json, fields: Json) -> Json:
    """What to add to the prompt's `fields`. Raises ValueError if its only check is unfit."""
    name = next((name for name in ANSWERS if name in row and _is_right_answer(name, row)), None)
    if name is None or fields.keys() & {"expected", "final_answer"}:
        return {}
    spellings = given if isinstance(given := decoded(row[name]), list) else [given]
    # GSM8K gives the working, and the answer after this mark.
    texts = [as_text(one).rpartition("\n#### ")[2].strip() for one in spellings]
    texts = [text.rstrip(".。") or text for text in texts]
    if not any(texts):
        return {}
    if any(isinstance(one, dict | list) for one in spellings) or max(map(len, texts)) > _LONGEST:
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
    is_logged = "model" in row or Turn().describe(row) != Turn()
    return name != "answer" or not is_logged or bool(named(row, OUTPUT_NAMES[0]))
