"""`--model ihtox-served`: a model behind an OpenAI-compatible server."""

import json
from typing import Any, NamedTuple

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from ihtox_eval.engines.base import Answer
from ihtox_eval.engines.recognizing import sign
from ihtox_eval.engines.served import ServedEngine
from ihtox_eval.errors import InputError
from ihtox_eval.io.server import Server, api_root, key_header
from ihtox_eval.remedies.settings_file import resolve_variant

from .cache import use_own_table

# lm-eval passes the first three to every model, and our tasks read the others themselves.
_UNUSED = {"batch_size", "max_batch_size", "device", "tokenizer", "max_length"}


class Chat(NamedTuple):
    """Messages as JSON. Our tasks know from its type that this is no text to continue."""

    prompt: str

    def encode(self, *arguments: Any) -> bytes:
        """lm-eval hashes each context."""
        return self.prompt.encode(*arguments)


class ServedLM(LM):  # type: ignore[misc]
    """Also takes the fields of `Variant` that servers have as samplers, and `settings`."""

    tokenizer_name = ""

    def __init__(
        self,
        base_url: str = "",
        model: str | None = None,
        num_concurrent: int = 4,
        max_retries: int = 5,
        timeout: float = 600,
        probe: bool = True,
        settings: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        if not str(base_url).strip().startswith(("http://", "https://")):
            raise InputError("base_url must be an address such as http://localhost:8000/v1.")
        numbers = {"num_concurrent": num_concurrent, "max_retries": max_retries, "timeout": timeout}
        for name, value in numbers.items():
            if not isinstance(value, int | float) or value < 1:
                raise InputError(f"{name} must be 1 or more, not {value!r}.")
        if kwargs.keys() & {"api_key", "key", "token", "header"}:
            raise InputError("Put the key in the variable IHTOX_API_KEY, which is never stored.")
        given = {name: value for name, value in kwargs.items() if name not in _UNUSED}
        variant = resolve_variant(settings, given or ({} if settings else {"schedule": "none"}))
        self.model, self.num_concurrent, self.probe = model and str(model), num_concurrent, probe
        self.server = Server(api_root(base_url), key_header(base_url), timeout, int(max_retries))
        self.engine = ServedEngine(self)
        self.engine.switch(variant)

    def apply_chat_template(self, chat_history: Any, add_generation_prompt: bool = True) -> Chat:
        return Chat(json.dumps(chat_history, ensure_ascii=False))

    def set_cache_hook(self, cache_hook: Any) -> None:
        super().set_cache_hook(cache_hook)
        if cache_hook.dbdict is not None:
            signature = self.probe and sign(self.engine.start_of_answer)
            identity = [self.server.url, self.engine.describe(), signature]
            use_own_table(cache_hook.dbdict, identity)

    def get_model_info(self) -> dict[str, Any]:
        return {"ihtox": self.engine.describe()}

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        """Other people's tasks come this way, and they would score a failure as an answer."""
        replies = self.engine.generate(requests)
        if failed := [reply for reply in replies if reply.failed]:
            raise InputError(
                f"{len(failed)} of {len(replies)} requests failed ({failed[0].error})."
            )
        return list(map(Answer.of, replies))

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[Any]:
        raise InputError("ihtox-served gives no log-likelihoods. Use local-completions for this.")

    loglikelihood_rolling = loglikelihood
