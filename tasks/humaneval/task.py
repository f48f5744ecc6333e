"""HumanEval+ for base and chat models."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

from ihtox_eval.engines.base import Engine
from ihtox_eval.suite.task import Doc, Task
from ihtox_eval.text.replies import Reply

from .extraction import extract_program
from .problems import Problem, problems_file, read_problems
from .sandbox import sandbox_name
from .scoring import check_scorer, score_program

_INSTRUCTION = "Complete this Python function. Give the whole function in one code block."
# Where a base model has left the function's body.
_END_OF_BODY = ["\ndef ", "\nclass ", "\nif __name__", "\nprint(", "\nassert "]


def _document(problem: Problem) -> dict[str, str]:
    # The inputs run to megabytes. Their hash keeps runs on different releases from pairing up.
    digest = hashlib.sha256(json.dumps(dict(problem)).encode()).hexdigest()
    return problem.model_dump(include={"task_id", "prompt", "entry_point"}) | {"sha256": digest}


class HumanEvalPlus(Task):
    scores_quickly = False

    @classmethod
    def check_data(cls, data_dir: Path | None) -> None:
        problems_file(data_dir)

    def documents(self) -> list[dict[str, Any]]:
        self._problems = read_problems(problems_file(self.metadata.get("data_dir")))
        return [_document(problem) for problem in self._problems.values()]

    def prepare(self, engine: Engine | None, is_chat: bool) -> None:
        super().prepare(engine, is_chat)
        self.metadata["sandbox"] = sandbox_name()
        check_scorer()

    def text(self, doc: Doc) -> str:
        code = doc["prompt"].strip()
        return f"{_INSTRUCTION}\n\n```python\n{code}\n```" if self.is_chat else f"{code}\n"

    def settings_for(self, doc: Doc, context: Any) -> dict[str, Any]:
        settings = super().settings_for(doc, context)
        return (
            settings if self.is_chat else settings | {"until": [*settings["until"], *_END_OF_BODY]}
        )

    def score(self, doc: Doc, reply: Reply) -> dict[str, float]:
        program = extract_program(doc["prompt"].strip() + "\n", doc["entry_point"], reply.text)
        verdict = score_program(program, self._problems[doc["task_id"]])
        return {metric: float(value) for metric, value in dataclasses.asdict(verdict).items()}
