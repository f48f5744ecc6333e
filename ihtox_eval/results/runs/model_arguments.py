"""What a run's `model_args` decide: its weights, its speed, or what is scored."""

import re

from ihtox_eval.remedies.variant import Variant
from ihtox_eval.results.runs.source import Source

SPEED = {"batch_size", "max_batch_size", "device", "num_concurrent", "speculate"}
_LOGISTICS = re.compile(
    r"parallelize|device_map|gpus|tp_plan|\w+_parallel_size|max_memory\w*|max_cpu_memory"
    r"|offload_folder|gpu_memory_utilization|swap_space|enforce_eager|max_num_seqs|logits_cache"
    r"|low_cpu_mem_usage|cache_dir|local_files_only|trust_remote_code|base_url|timeout|max_retries"
    r"|probe"
)
_NAMES = {"pretrained", "model", "path", "engine", "revision"}
WEIGHTS = re.compile(
    r"subfolder|gguf_file|peft|delta|load_in_\w+|bnb_\w+|llm_int8_\w+|quantization\w*"
    r"|autogptq|gptq\w+"
)


def same_weights(one: Source, other: Source) -> bool:
    """By fingerprint where both runs have one, else by all that they say of their weights."""
    a, b = one.content.config, other.content.config
    if a.ihtox and b.ihtox and a.ihtox.fingerprint and b.ihtox.fingerprint:
        return a.ihtox.fingerprint == b.ihtox.fingerprint
    if one.model != other.model or _weights(one) != _weights(other):
        return False
    if a.peft_sha and b.peft_sha and a.peft_sha != b.peft_sha:
        return False
    if a.model_sha and b.model_sha:  # empty for local files, and without a network
        return a.model_sha == b.model_sha
    return _given(one).get("revision", "main") == _given(other).get("revision", "main")


def scoring_arguments(source: Source) -> dict[str, str]:
    """The arguments that may change what is scored. An unknown one is assumed to."""
    known = {*SPEED, *_NAMES, *Variant.model_fields, "settings", "dtype"}
    return {
        name: value
        for name, value in _given(source).items()
        if name not in known and not any(p.fullmatch(name) for p in (_LOGISTICS, WEIGHTS))
    }


def _weights(source: Source) -> dict[str, str]:
    given = _given(source).items()
    return {name: value for name, value in given if WEIGHTS.fullmatch(name) and value != "false"}


def _given(source: Source) -> dict[str, str]:
    """As text, since some releases log the arguments as typed and others as parsed."""
    texts = {name: str(value) for name, value in source.model_arguments.items()}
    return {
        name: text.lower() if text.lower() in ("true", "false") else text
        for name, text in texts.items()
        if text not in ("", "None")
    }
