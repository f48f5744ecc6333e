"""transformers' own `generate`, behind lm-eval's `hf` model."""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import CacheHook

from ihtox_eval.engines.base import NO_HOOKS, Answer, Engine, replaced
from ihtox_eval.remedies.base import Ability
from ihtox_eval.text.replies import Ending, Reply

_KEPT = [f"{name}_token_id" for name in ("bos", "eos", "pad", "decoder_start", "forced_bos")]


@contextlib.contextmanager
def without_checkpoint_settings(model: Any) -> Iterator[None]:
    """Hide the checkpoint's penalties, budget and sampling settings; keep its special tokens."""
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    original = model.generation_config
    plain = type(original)(**{name: getattr(original, name, None) for name in _KEPT})
    with replaced(model, "generation_config", plain):
        yield


class GenerateEngine(Engine):
    def __init__(self, lm: Any) -> None:
        super().__init__(lm)
        self._generate_until = lm.generate_until

    @classmethod
    def drives(cls, lm: Any) -> bool:
        is_stock = type(lm).generate_until.__qualname__ == "HFLM.generate_until"
        return is_stock and hasattr(lm.model, "generation_config")

    @property
    def lacks(self) -> Mapping[Ability, str]:
        return NO_HOOKS

    def generate(self, requests: Sequence[Instance]) -> list[Reply]:
        lm, cache, stock = self.lm, self.lm.cache_hook, self.lm._model_generate
        rows: deque[Reply] = deque()
        replies: dict[tuple[str, str], Reply] = {}

        def model_generate(context: Any, stop: list[str], **options: Any) -> Any:
            output = stock(context=context, stop=stop, **options)
            start = context.shape[1] if lm.backend == "causal" else 1
            for mask, new in zip(options["attention_mask"], output[:, start:], strict=False):
                rows.append(
                    replace(self._ending(new.tolist(), stop), prompt_tokens=int(mask.sum()))
                )
            return output

        # lm-eval reorders the requests, and then reports each row's text to its cache.
        def note(kind: str, arguments: tuple[str, Any], text: str) -> None:
            reply = replies[arguments[0], text] = self.finished(replace(rows.popleft(), text=text))
            cache.add_partial(kind, arguments, Answer.of(reply))

        with (
            without_checkpoint_settings(lm.model),
            replaced(lm, "_model_generate", model_generate),
            replaced(lm, "cache_hook", SimpleNamespace(add_partial=note)),
        ):
            texts = self._generate_until(list(requests))
        return [replies[r.args[0], text] for r, text in zip(requests, texts, strict=True)]

    def _ending(self, new: list[int], stops: list[str]) -> Reply:
        """Why one row of a batch ended. A row that ends before the others is padded."""
        end = self.lm.model.generation_config.eos_token_id
        ends = {*(end if isinstance(end, list) else [end]), self.lm.eot_token_id}
        written = list(itertools.takewhile(lambda token: token not in ends, new))
        text = self.lm.tok_decode(written, skip_special_tokens=False)
        if any(stop and stop in text for stop in stops):
            return Reply(ending=Ending.STOP)
        if len(written) < len(new):
            return Reply(ending=Ending.STOP, tokens=len(written) + 1)
        return Reply(ending=Ending.LENGTH, tokens=len(new))

    def judge(self) -> Any:
        """The loaded weights, on their device and as they are quantized, behind the stock class."""
        from lm_eval.models.huggingface import HFLM

        judge = object.__new__(HFLM)
        vars(judge).update(vars(self.lm), cache_hook=CacheHook(None))
        # The logits of a whole batch of texts would take gigabytes.
        vars(judge).update(batch_size_per_gpu=1, logits_cache=False)
        return judge
