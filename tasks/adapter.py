"""Presents one of our tasks to lm-eval. Each YAML file names this class, and its own task."""

import logging
from typing import Any

import datasets
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask

from ihtox_eval.engines.base import Engine
from ihtox_eval.harness.engines import reply_of
from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.suite.task import Doc, task_class

logger = logging.getLogger(__name__)


class LmEvalTask(ConfigurableTask):  # type: ignore[misc]
    ihtox_engine: Engine | None = None  # set by our hook for the length of an evaluation

    def __init__(self, config: dict[str, Any]) -> None:
        self.own = task_class(config)(config)
        stock = {k: v for k, v in config.items() if k != "class" and not k.startswith("ihtox_")}
        # Without this key, lm-eval would look for our metrics on the hub.
        super().__init__(config=stock | {"process_results": "LmEvalTask.process_results"})

    def download(self, *_: object, **__: object) -> None:
        self.dataset = {self.config.test_split: datasets.Dataset.from_list(self.own.documents())}

    def dump_config(self) -> Any:
        # Results store this, and lm-eval has added the model's arguments to the metadata.
        return without_secrets(super().dump_config())

    def build_all_requests(self, *, apply_chat_template: bool = False, **options: Any) -> None:
        self.own.settings = self.config.generation_kwargs  # --gen_kwargs may have replaced them
        self.own.prepare(self.ihtox_engine, apply_chat_template)
        # lm-eval's request cache ignores --metadata and --gen_kwargs: it would pair old prompts
        # and budgets with new documents.
        options |= {"apply_chat_template": apply_chat_template, "cache_requests": False}
        super().build_all_requests(**options)

    def doc_to_text(self, doc: Doc, *_: object) -> str:
        return self.own.text(doc)

    def fewshot_context(self, doc: Doc, *_: object, **options: Any) -> Any:
        template = options.get("chat_template") if options.get("apply_chat_template") else None
        return self.own.context(doc, template, options.get("system_instruction"))

    def construct_requests(self, doc: Doc, ctx: Any, **options: Any) -> Instance:
        request = self.own.request(doc, ctx)
        arguments = request.context, request.settings
        instance = Instance(self.OUTPUT_TYPE, doc, arguments, 0, options["metadata"])
        instance.ihtox_request = request
        return instance

    def apply_filters(self) -> None:
        """lm-eval's first step after generation that sees all replies."""
        if self.ihtox_engine is None:
            logger.warning(
                "%s cannot tell failed requests from empty answers. Call ihtox_eval.register() "
                "before you import lm-eval's `evaluate`.",
                self.config.task,
            )
        super().apply_filters()
        pairs = [(i.ihtox_request, reply_of(i.resps[0])) for i in self.instances]
        self.own.before_scoring([(request, reply) for request, reply in pairs if not reply.failed])

    def process_results(self, doc: Doc, results: list[str]) -> dict[str, Any]:
        return self.own.score(doc, reply_of(results[0]))
