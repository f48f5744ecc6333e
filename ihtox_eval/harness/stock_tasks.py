"""One of lm-eval's own benchmarks, as a part of the suite."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import lm_eval.tasks
from lm_eval.evaluator import evaluate

from ihtox_eval.engines.request import Request
from ihtox_eval.harness.evaluate import evaluate_with, request_of
from ihtox_eval.text.replies import Reply


class StockTasks:
    """It has the methods of `suite.own_tasks.OwnTasks`."""

    def __init__(self, name: str, folder: str, source: str, lm: Any, is_chat: bool) -> None:
        """`folder` holds the task's definition among lm-eval's, and `source` its data."""
        self._lm, self._is_chat = lm, is_chat
        # Indexing one folder of the stock tasks, not all of them, saves seconds.
        definitions = Path(lm_eval.tasks.__file__).with_name(folder)
        manager = lm_eval.tasks.TaskManager(include_defaults=False, include_path=definitions)
        index, overrides = manager.task_index, {"dataset_path": source}
        built = manager._factory.build(index[name], overrides=overrides, registry=index)
        self._loaded = dict(manager.load(built))
        self.tasks: dict[str, Any] = self._loaded["tasks"]
        self.documents = {name: task.eval_docs for name, task in self.tasks.items()}
        self.versions = {name: task.VERSION for name, task in self.tasks.items()}
        self.output_types = frozenset(task.OUTPUT_TYPE for task in self.tasks.values())

    def configure(self, hub_id: str, shots: int | None, seed: int, budget: int | None) -> None:
        """None leaves the task's own number of examples, or its own budget."""
        for task in self.tasks.values():
            task.set_config("dataset_path", hub_id)  # results name the data as stock runs do
            own_shots = task.get_config("num_fewshot") or 0
            task.set_config("num_fewshot", own_shots if shots is None else shots)
            task.set_fewshot_seed(seed)
            if budget is not None:
                task.set_config("generation_kwargs", {"max_gen_toks": budget}, update=True)

    def choose(self, samples: Mapping[str, Sequence[int]] | None) -> None:
        self._samples = samples

    def contents(self) -> Iterator[tuple[str, Any, tuple[Any, ...]]]:
        for instance in self._instances(lambda messages, **_: json.dumps(messages)):
            yield instance.task_name, instance.doc, instance.args

    def contexts(self) -> list[Any]:
        return [instance.args[0] for instance in self._instances(self._lm.apply_chat_template)]

    def _instances(self, template: Callable[..., Any]) -> Iterator[Any]:
        for name, task in self.tasks.items():
            task.build_all_requests(
                samples=(self._samples or {}).get(name),
                apply_chat_template=self._is_chat,
                fewshot_as_multiturn=self._is_chat,
                chat_template=template,
            )
            yield from task.instances

    def verdict(self, request: Request, reply: Reply) -> None:
        """lm-eval scores all replies at the end."""

    def evaluate(self, generate: Callable[[Sequence[Request]], list[Reply]]) -> dict[str, Any]:
        def run() -> Any:
            # Not simple_evaluate: it spends seconds of every call on listing the environment.
            return inspect.unwrap(evaluate)(  # without our hook, which would find its own engine
                lm=self._lm,
                task_dict=self._loaded,
                samples=self._samples,
                apply_chat_template=self._is_chat,
                fewshot_as_multiturn=self._is_chat,
            )

        def answer(instances: Sequence[Any]) -> list[Reply]:
            return generate(list(map(request_of, instances)))

        return dict(evaluate_with(self._lm, answer, self.tasks, run))
