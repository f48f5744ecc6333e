"""The models and requests that both contenders get."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from ihtox_eval.io.data import dataset_source
from ihtox_eval.model_wrappers.descaled import DescaledLM
from ihtox_eval.remedies.variant import Variant

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_HUB_IDS = {"arc_challenge": "allenai/ai2_arc", "mmlu_pro_computer_science": "TIGER-Lab/MMLU-Pro"}


@functools.cache
def _task_manager() -> TaskManager:
    return TaskManager(metadata={"pretrained": MODEL})


@dataclasses.dataclass
class Bench:
    """One data type's set-up. Both lm-eval models share one copy of the weights."""

    dtype: str
    documents: int | None  # these three replace a row's own sizes
    budget: int | None
    trials: int
    model: str = MODEL
    llama_bench: str | None = None
    gguf: str | None = None

    @functools.cached_property
    def lm(self) -> DescaledLM:
        lm = DescaledLM(self.model, dtype=self.dtype, schedule="none")
        lm.generate_until([Instance("generate_until", {}, ("Warm up", {"max_gen_toks": 4}), 0)])
        return lm

    def requests(self, name: str, documents: int, chat: bool = False) -> list[Instance]:
        source = {"dataset_path": dataset_source(_HUB_IDS[name])} if name in _HUB_IDS else {}
        index = _task_manager().task_index
        task = _task_manager()._factory.build(index[name], overrides=source, registry=index)
        task.set_fewshot_seed(1234)
        task.build_all_requests(
            limit=documents, apply_chat_template=chat, chat_template=self.lm.apply_chat_template
        )
        return list(task.instances)

    def generations(self, name: str, documents: int, budget: int, chat: bool) -> list[Instance]:
        """With one budget for all documents, so that `hf` can put them in one batch."""
        requests = self.requests(name, self.documents or documents, chat)
        return with_settings(requests, max_gen_toks=self.budget or budget)

    def ours(
        self, requests: list[Instance], batch: int, schedule: Any = "none"
    ) -> Callable[[], Any]:
        variant = Variant(schedule=schedule)
        self.lm.set_variant(variant)  # detection is not part of the work

        def work() -> Any:
            if self.lm.variant != variant:
                self.lm.set_variant(variant)
            self.lm.batch_size_per_gpu = batch
            return getattr(self.lm, requests[0].request_type)(requests, disable_tqdm=True)

        return work

    def stock(self, requests: list[Instance], batch: int) -> Callable[[], Any]:
        lm = HFLM(self.lm.model, tokenizer=self.lm.tokenizer, batch_size=batch)
        return lambda: getattr(lm, requests[0].request_type)(requests, disable_tqdm=True)


def with_settings(requests: list[Instance], **settings: Any) -> list[Instance]:
    return [Instance(r.request_type, r.doc, (r.args[0], r.args[1] | settings), 0) for r in requests]
