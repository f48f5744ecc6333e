"""What our lm-eval tasks have in common."""

from typing import Any

from lm_eval.api.task import ConfigurableTask

from .server import without_empty_stop


class UncachedTask(ConfigurableTask):  # type: ignore[misc]
    """A task for a YAML file's `class` key that builds its requests afresh in every run."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config={key: value for key, value in config.items() if key != "class"})

    def build_all_requests(self, **options: Any) -> None:
        # lm-eval's request cache ignores --metadata and --gen_kwargs: it would pair old prompts
        # and budgets with new documents.
        super().build_all_requests(**options | {"cache_requests": False})

    def construct_requests(self, doc: dict[str, Any], ctx: Any, **kwargs: Any) -> Any:
        request = super().construct_requests(doc, ctx, **kwargs)
        prompt, settings = request.arguments
        request.arguments = (prompt, without_empty_stop(settings, self.config.metadata or {}))
        return request
