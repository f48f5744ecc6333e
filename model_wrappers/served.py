"""`--model ihtox-served`: a model behind an OpenAI-compatible server."""

from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from ihtox_eval.engines.base import Answer, describe_failures
from ihtox_eval.engines.model_signature import sign
from ihtox_eval.engines.request import Chat
from ihtox_eval.engines.server import ServerEngine
from ihtox_eval.errors import InputError
from ihtox_eval.harness.evaluate import generate_cached

from .cache import use_own_table


class ServedLM(LM):  # type: ignore[misc]
    """Takes the arguments of `ServerEngine`, or such an engine."""

    tokenizer_name = ""

    def __init__(self, *arguments: Any, engine: ServerEngine | None = None, **named: Any) -> None:
        super().__init__()
        self.engine = engine or ServerEngine(*arguments, **named)

    def apply_chat_template(self, chat_history: Any, add_generation_prompt: bool = True) -> Chat:
        return self.engine.apply_template(chat_history)

    def set_cache_hook(self, cache_hook: Any) -> None:
        super().set_cache_hook(cache_hook)
        if cache_hook.dbdict is not None:
            engine = self.engine
            signature = engine.probes and sign(engine.start_of_answer)
            use_own_table(cache_hook.dbdict, [engine.server.url, engine.describe(), signature])

    def get_model_info(self) -> dict[str, Any]:
        return {"ihtox": self.engine.describe()}

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        """Other people's tasks come this way, and they would score a failure as an answer."""
        replies = generate_cached(self, self.engine, requests, disable_tqdm)
        if problem := describe_failures(replies):
            raise InputError(problem)
        return list(map(Answer.of, replies))

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[Any]:
        raise InputError("ihtox-served gives no log-likelihoods. Use local-completions for this.")

    loglikelihood_rolling = loglikelihood
