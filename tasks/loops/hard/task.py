"""The documents of `loops_hard`, and their scores."""

import json
import random
from collections.abc import Iterator
from typing import Any

from ihtox_eval.errors import InputError
from ihtox_eval.prompts.checks import answer_text
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.suite.task import Doc
from ihtox_eval.text.items import padding
from ihtox_eval.text.replies import Reply

from ..task import LoopTask
from .families import FAMILIES, SIZES, Verdict

TUNE_EVERY = 4
PER_FAMILY = {"test": 16, "tune": 8}


def rows(split: str, seed: Any, levels: list[int]) -> Iterator[dict[str, Any]]:
    """Families and levels take turns. No seed gives the two splits a subject in common."""
    drawn = {}
    for name, family in FAMILIES.items():
        pool = [
            s for i, s in enumerate(family.subjects) if (i % TUNE_EVERY == 0) == (split == "tune")
        ]
        drawn[name] = random.Random(f"{name} {seed}").sample(pool, PER_FAMILY[split])
    for turn in range(PER_FAMILY[split]):
        for place, (name, family) in enumerate(FAMILIES.items()):
            subject, level = drawn[name][turn], levels[(turn + place) % len(levels)]
            prompt = family.case(subject, SIZES[level - 1]).prompt
            yield {"kind": name, "level": level, "subject": json.dumps(subject), "prompt": prompt}


def verdict(doc: Doc, reply: Reply) -> Verdict:
    case = FAMILIES[doc["kind"]].case(json.loads(doc["subject"]), SIZES[doc["level"] - 1])
    return case.check(answer_text(reply))


class HardTask(LoopTask):
    def rows(self) -> Iterator[dict[str, Any]]:
        levels = self.metadata.get("levels", self.config["ihtox_levels"])
        levels = levels if isinstance(levels, list) else [levels]
        if not levels or any(type(n) is not int or not 1 <= n <= len(SIZES) for n in levels):
            raise InputError(f"levels must be numbers from 1 to {len(SIZES)}, not {levels!r}.")
        return rows(self.config["test_split"], self.metadata.get("seed", 0), levels)

    def prompt(self, doc: Doc) -> Prompt:
        return Prompt(prompt=doc["prompt"])

    def failure(self, doc: Doc, reply: Reply) -> str | None:
        return verdict(doc, reply).failure

    def score(self, doc: Doc, reply: Reply) -> dict[str, float]:
        metrics = super().score(doc, reply)
        is_padded = not FAMILIES[doc["kind"]].spells_out and bool(
            padding(answer_text(reply), may_hold_data=False)
        )
        is_stuck = bool(metrics["stuck_rate"])
        metrics["padded_rate"] = float(is_padded and not is_stuck)
        metrics["degenerate_rate"] = float(is_padded or is_stuck or reply.is_unrepaired)
        if "usable" in metrics:
            metrics["declined"] = metrics["usable"] * verdict(doc, reply).is_declined
        return metrics
