"""Generates from open prompts, then has the untouched model score what was written."""

import json
from importlib import resources
from typing import Any

import datasets

from ihtox_eval.costs.judging import judge_arguments, judge_texts, load_judge
from ihtox_eval.engines.base import reply_of
from ihtox_eval.text.loops import analyze

from ..base import UncachedTask


class GeneratedText(UncachedTask):
    judge: Any = None  # an lm-eval model to score with, in place of the usual choice

    def download(self, *_: object) -> None:
        # Model-written prompts. The kinds take turns, so that --limit stays balanced.
        lines = (resources.files(__package__) / "prompts.jsonl").read_text("utf-8").splitlines()
        documents = [json.loads(line) for line in lines]
        self.dataset = {"test": datasets.Dataset.from_list(documents)}

    def build_all_requests(self, **options: Any) -> None:
        if self.ihtox_engine and self._loaded_judge() is None:
            judge_arguments(self.config.metadata)  # refuse before anything is generated
        super().build_all_requests(**options)

    def apply_filters(self) -> None:
        """The first step after generation that sees all responses: score them in one go."""
        super().apply_filters()
        judge = self._loaded_judge() or load_judge(self.config.metadata, self._device)
        answered = [r for r in self.instances if not reply_of(r.resps[0]).failed]
        pairs = [(self._prompt(request), request.resps[0]) for request in answered]
        prompts = [request.doc["prompt"] for request in answered]
        self._scores = dict(zip(prompts, judge_texts(judge, pairs), strict=True))

    def _loaded_judge(self) -> Any:
        if self.judge or not self.ihtox_engine or self.config.metadata.get("judge"):
            return self.judge
        return self.ihtox_engine.judge()

    @property
    def _device(self) -> Any:
        """lm-eval's --device reaches the model, and not the metadata."""
        return self.ihtox_engine and getattr(self.ihtox_engine.lm, "device", None)

    def _prompt(self, request: Any) -> str:
        # Chat APIs get a list of messages, which is no text to score after.
        sent = request.args[0]
        return sent if isinstance(sent, str) else str(self.doc_to_text(request.doc))

    def process_results(self, doc: dict[str, str], results: list[str]) -> dict[str, object]:
        analysis = analyze(reply_of(results[0]).whole_text)
        return {
            "loop_rate": float(analysis.kind == "exact"),
            "seq_rep_4": analysis.seq_rep_4,
            "generated_perplexity": self._scores[doc["prompt"]],
        }
