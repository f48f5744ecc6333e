"""HumanEval+ for base and chat models."""

import dataclasses
import hashlib
import json
from typing import Any

import datasets

from ihtox_eval.costs.code_extraction import extract_program
from ihtox_eval.costs.code_problems import Problem, problems_file, read_problems
from ihtox_eval.costs.code_sandbox import sandbox_name
from ihtox_eval.costs.code_scoring import check_scorer, score_program

from ..base import UncachedTask

_INSTRUCTION = "Complete this Python function. Give the whole function in one code block."
# Where a base model has left the function's body.
_END_OF_BODY = ["\ndef ", "\nclass ", "\nif __name__", "\nprint(", "\nassert "]


def _document(problem: Problem) -> dict[str, str]:
    # The inputs run to megabytes. Their hash keeps runs on different releases from pairing up.
    digest = hashlib.sha256(json.dumps(dict(problem)).encode()).hexdigest()
    return problem.model_dump(include={"task_id", "prompt", "entry_point"}) | {"sha256": digest}


class HumanEvalPlus(UncachedTask):
    _chat = False

    def download(self, *_: object) -> None:
        self._problems = read_problems(problems_file(self.config.metadata.get("data_dir")))
        documents = [_document(problem) for problem in self._problems.values()]
        self.dataset = {"test": datasets.Dataset.from_list(documents)}

    def build_all_requests(self, *, apply_chat_template: bool = False, **options: Any) -> None:
        self.config.metadata["sandbox"] = sandbox_name()
        check_scorer()  # before the time for generation is spent
        self._chat = apply_chat_template
        super().build_all_requests(apply_chat_template=apply_chat_template, **options)

    def doc_to_text(self, doc: dict[str, str], *_: object) -> str:
        code = doc["prompt"].strip()
        return f"{_INSTRUCTION}\n\n```python\n{code}\n```" if self._chat else f"{code}\n"

    def construct_requests(self, doc: dict[str, str], ctx: str, **options: Any) -> Any:
        request = super().construct_requests(doc, ctx, **options)
        if not self._chat:
            settings = request.args[1]
            settings["until"] = [*settings["until"], *_END_OF_BODY]
        return request

    def process_results(self, doc: dict[str, str], results: list[str]) -> dict[str, float]:
        program = extract_program(doc["prompt"].strip() + "\n", doc["entry_point"], results[0])
        verdict = score_program(program, self._problems[doc["task_id"]])
        return {metric: float(value) for metric, value in dataclasses.asdict(verdict).items()}
