"""How likely the untouched model finds generated text (Table 3 of arXiv:2505.13514)."""

from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval.api.model import CacheHook, TemplateLM

from ihtox_eval.engines.base import Engine
from ihtox_eval.engines.http import HttpEngine
from ihtox_eval.errors import InputError
from ihtox_eval.harness.loading import default_device
from ihtox_eval.results.runs.model_arguments import WEIGHTS

# The `hf` arguments that say which tokenizer to load and where, beside those that name weights.
_LOADING_ARGUMENTS = """
    pretrained revision tokenizer use_fast_tokenizer add_bos_token trust_remote_code dtype device
    parallelize max_length token
""".split()  # noqa: SIM905


def judge_arguments(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """`hf` arguments for the judge: the model named by `judge`, or the one that is evaluated."""
    if metadata.get("judge"):
        return {"pretrained": str(metadata["judge"])}
    if not metadata.get("pretrained"):
        raise InputError(
            "generated_text needs to know which model scores the text. Give pretrained=MODEL in "
            """--model_args, or --metadata '{"judge": "MODEL"}'."""
        )
    return {k: v for k, v in metadata.items() if k in _LOADING_ARGUMENTS or WEIGHTS.fullmatch(k)}


def loaded_judge(engine: Engine, over_http: bool) -> TemplateLM | None:
    """The engine's own model, untouched, if it can score text. Then none needs to be loaded."""
    if engine.limits:  # weights in this process, on their device and as they are quantized
        from lm_eval.models.huggingface import HFLM

        judge = object.__new__(HFLM)
        vars(judge).update(vars(engine.lm), cache_hook=CacheHook(None))
        # The logits of a whole batch of texts would take gigabytes.
        vars(judge).update(batch_size_per_gpu=1, logits_cache=False)
        return judge
    if isinstance(engine, HttpEngine) and not over_http:  # many servers score no prompts
        return None
    return engine.lm if isinstance(engine.lm, TemplateLM) and not engine.takes_messages else None


def load_judge(metadata: Mapping[str, Any], device: object = None) -> TemplateLM:
    """A copy of the model under lm-eval's stock backend, so that no intervention reaches it."""
    from lm_eval.models.huggingface import HFLM

    return HFLM(**{"device": str(device or default_device()), **judge_arguments(metadata)})


def judge_texts(judge: TemplateLM, pairs: Sequence[tuple[str, str]]) -> list[tuple[float, int]]:
    """For each (prompt, text): the text's log-likelihood after the prompt, and its tokens."""
    requests = [(None, *_tokens(judge, *pair)) for pair in pairs]
    scores = judge._loglikelihood_tokens(requests) if requests else []
    return [(score, len(text)) for (score, _), (_, _, text) in zip(scores, requests, strict=True)]


def _tokens(judge: TemplateLM, prompt: str, text: str) -> tuple[list[int], list[int]]:
    # lm-eval's own split would move the prompt's closing newline into the scored text.
    context, whole = judge.tok_encode(prompt), judge.tok_encode(prompt + text)
    if whole[: len(context)] == context:
        continuation = whole[len(context) :]
    else:
        continuation = judge.tok_encode(text, add_special_tokens=False)
    # An empty response is the choice to stop at once; scoring that keeps perplexity defined.
    return context, continuation or [judge.eot_token_id]
