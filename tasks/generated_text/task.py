"""Generates from open prompts, then has the untouched model score what was written."""

import json
from importlib import resources
from typing import Any

import datasets

from ihtox_eval.costs.judging import judge_arguments, judge_texts, load_judge
from ihtox_eval.text.loops import analyze

from ..base import UncachedTask


class GeneratedText(UncachedTask):
    judge: Any = None  # an lm-eval model; `ihtox suite` sets it to save loading a second copy

    def download(self, *_: object) -> None:
        # Model-written prompts. The kinds take turns, so that --limit stays balanced.
        lines = (resources.files(__package__) / "prompts.jsonl").read_text("utf-8").splitlines()
        documents = [json.loads(line) for line in lines]
        self.dataset = {"test": datasets.Dataset.from_list(documents)}

    def build_all_requests(self, **options: Any) -> None:
        if self.judge is None:
            judge_arguments(self.config.metadata)  # refuse before anything is generated
        super().build_all_requests(**options)

    def apply_filters(self) -> None:
        """The first step after generation that sees all responses: score them in one go."""
        super().apply_filters()
        judge = self.judge or load_judge(judge_arguments(self.config.metadata))
        pairs = [(self._prompt(request), request.resps[0]) for request in self.instances]
        prompts = [request.doc["prompt"] for request in self.instances]
        self._scores = dict(zip(prompts, judge_texts(judge, pairs), strict=True))

    def _prompt(self, request: Any) -> str:
        # Chat APIs get a list of messages, which is no text to score after.
        sent = request.args[0]
        return sent if isinstance(sent, str) else str(self.doc_to_text(request.doc))

    def process_results(self, doc: dict[str, str], results: list[str]) -> dict[str, object]:
        analysis = analyze(results[0])
        return {
            "loop_rate": float(analysis.kind == "exact"),
            "seq_rep_4": analysis.seq_rep_4,
            "generated_perplexity": self._scores[doc["prompt"]],
        }
