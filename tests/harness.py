"""Shortcuts for driving lm-eval models in tests."""

import os
import socket
import sys

import pytest
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from tiny import KINDS

from ihtox_eval.model_wrappers.descaled import DescaledLM

DEVICE = os.environ.get("IHTOX_TEST_DEVICE", "cpu")
HEADS = "L0H1+L1H0+L1H3+L2H2"  # of a tiny model
# Of mixed length, past the sliding window, some of them repeating and sharing their start.
PROMPTS = [
    "a",
    "Hello there",
    "ab ab ab ab ab ab ab ab ab ab ab ab",
    "The quick brown fox jumps over the lazy dog.",
    "The quick brown fox jumps over the fence",
    "x" * 30,
]
PAIRS = [
    ("Question: which?\nAnswer:", " this one"),
    ("Question: which?\nAnswer:", " that other one, a long way past the window"),
    ("Question: which?\nAnswer:", "A"),
    ("Question: which?\nAnswer: this", " one"),  # the first text, with a later clock
    ("", "No context"),
]
# For tests that decode a lot: `make test` takes three unlike kinds, and `make test-all` each.
_SAMPLE = ("gpt2", "gemma3_text", "llama+lora")
sampled_models = pytest.mark.parametrize(
    "any_model",
    [pytest.param(kind, marks=() if kind in _SAMPLE else pytest.mark.thorough) for kind in KINDS],
    indirect=True,
)


def ours(path, **arguments):
    return DescaledLM(path, **{"dtype": "float32", "heads": HEADS} | arguments)


def stock(path, **arguments):
    return HFLM(path, **{"dtype": "float32", "device": DEVICE, "use_kernels": False} | arguments)


def generate(lm, prompts=PROMPTS, **settings):
    settings = {"until": [], "max_gen_toks": 40} | settings
    return lm.generate_until([Instance("generate_until", {}, (p, settings), 0) for p in prompts])


def count_passes(lm):
    """The list to which each forward pass adds its number of tokens."""
    sizes = []
    embeddings = lm.model.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda _, args: sizes.append(args[0].numel()))
    return sizes


def launch():
    """The start of a command that runs in two processes."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [
        *(sys.executable, "-m", "accelerate.commands.launch"),
        *("--multi_gpu", "--num_processes", "2", "--main_process_port", str(port)),
    ]


def likelihoods(lm, pairs=PAIRS):
    scores = lm.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in pairs])
    return [value for value, _ in scores]


def rolling(lm, texts):
    return lm.loglikelihood_rolling([Instance("loglikelihood_rolling", {}, (t,), 0) for t in texts])
