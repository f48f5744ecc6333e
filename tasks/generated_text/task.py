"""Generates from open prompts, then has the untouched model score what was written."""

import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

from ihtox_eval.engines.base import Engine
from ihtox_eval.engines.request import Request
from ihtox_eval.harness.judge import judge_arguments, judge_texts, load_judge, loaded_judge
from ihtox_eval.suite.task import Doc, Task
from ihtox_eval.text.loops import analyze
from ihtox_eval.text.replies import Reply


class GeneratedText(Task):
    scores_quickly = False

    def documents(self) -> list[dict[str, Any]]:
        # Model-written prompts. The kinds take turns, so that --limit stays balanced.
        lines = (resources.files(__package__) / "prompts.jsonl").read_text("utf-8").splitlines()
        return [json.loads(line) for line in lines]

    def prepare(self, engine: Engine | None, is_chat: bool) -> None:
        super().prepare(engine, is_chat)
        if engine and self._loaded_judge() is None:
            judge_arguments(self.metadata)  # refuse before anything is generated

    def before_scoring(self, answered: Sequence[tuple[Request, Reply]]) -> None:
        # lm-eval's --device reaches the model, and not the metadata.
        device = self.engine and getattr(self.engine.lm, "device", None)
        judge = self._loaded_judge() or load_judge(self.metadata, device)
        pairs = [(self._prompt(request), reply.text) for request, reply in answered]
        prompts = [request.doc["prompt"] for request, _ in answered]
        self._scores = dict(zip(prompts, judge_texts(judge, pairs), strict=True))

    def _loaded_judge(self) -> Any:
        if self.engine is None or self.metadata.get("judge"):
            return None
        return loaded_judge(self.engine, self.config.get("ihtox_judge_over_http", False))

    def _prompt(self, request: Request) -> str:
        # Chat APIs get a list of messages, which is no text to score after.
        return request.context if isinstance(request.context, str) else self.text(request.doc)

    def score(self, doc: Doc, reply: Reply) -> dict[str, Any]:
        analysis = analyze(reply.whole_text)
        return {
            "loop_rate": float(analysis.kind == "exact"),
            "seq_rep_4": analysis.seq_rep_4,
            "generated_perplexity": self._scores[doc["prompt"]],
        }
