"""Checking that packed passes give a model's own logits. If not, its own forward pass is used.

A few tokens cannot show what differs only in long texts, and 16-bit rounding hides small
differences. So we first inspect the masks and arguments that its attention gets, and then compare
logits.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.masking_utils import sdpa_mask

from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.kv_cache import CacheLayout, KVCache, Span
from ihtox_eval.local.packed import Tree, TreeLayout, forward, logits_of

_INSPECTION = "ihtox_inspection"
_TOKENS = 13
_FAR = 1 << 18  # masks are compared at the last two of so many positions
# Arguments of attention that packed passes implement, or that attention functions ignore.
_UNDERSTOOD = {"scaling", "sliding_window", "softcap", "dropout", "position_ids", "use_cache"}


def _far_mask(mask_function: Callable[..., Any], **_: Any) -> Tensor | None:
    return sdpa_mask(1, 2, _FAR, _FAR - 2, mask_function=mask_function, allow_is_causal_skip=False)


def _inspect(
    _: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """An attention function that raises on any feature which a packed pass would leave out."""
    for name, option in options.items():
        is_flag = isinstance(option, bool) and name.startswith(("output_", "return_"))
        if not (option is None or is_flag or name in _UNDERSTOOD):
            raise InputError(f"its attention takes `{name}`")
    if key.shape != value.shape:
        raise InputError("its keys and values differ in size")
    expected = torch.ones(1, 1, 2, _FAR, dtype=torch.bool).tril(_FAR - 2)
    if window := options.get("sliding_window"):
        expected = expected.triu(_FAR - 1 - window)
    if not (isinstance(attention_mask, Tensor) and torch.equal(attention_mask.cpu(), expected)):
        raise InputError("its attention mask is not a plain causal or sliding one")
    return query.transpose(1, 2).contiguous(), None


AttentionInterface.register(_INSPECTION, _inspect)
AttentionMaskInterface.register(_INSPECTION, _far_mask)


class _NoOwnPositions(TorchFunctionMode):
    """Raises if the model numbers its input with `arange`, which is wrong for packed texts."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.arange and len(result) == _TOKENS:
            raise InputError("it counts positions itself")
        return result


def _check_structure(anatomy: Anatomy) -> None:
    adapter = anatomy.adapter
    if adapter and (adapter.peft_type != "LORA" or getattr(adapter, "alora_invocation_tokens", 0)):
        raise InputError("its adapter is not plain LoRA")
    # Any other mixing of tokens, such as a recurrence, would show as another kind of cache layer.
    kinds = {type(layer) for layer in DynamicCache(config=anatomy.config).layers}
    if 0 in anatomy.head_counts or not kinds <= {DynamicLayer, DynamicSlidingWindowLayer}:
        raise InputError("it keeps other state than attention's keys and values")
    tokens = anatomy.sample_tokens(_TOKENS)
    ids, positions = torch.tensor([[tokens], [range(_TOKENS)]], device=anatomy.device)
    with anatomy.attending(_INSPECTION), _NoOwnPositions():
        anatomy.decoder(input_ids=ids, position_ids=positions, use_cache=False)


def logit_error(anatomy: Anatomy) -> float:
    """How far packed logits are from the model's own, as a share of their spread."""
    a, b, c, d, e, f, g, h = anatomy.sample_tokens(8)
    own = anatomy.own_logits([[a, b, c, d], [a, b, e, f], [g, h, c, d]]).float()
    # Two texts, the first with two continuations. Then two cached texts, extended unevenly.
    trees = TreeLayout([Tree(2, [2, 2]), Tree(4)])
    cache = KVCache(2)
    hidden = [
        forward(anatomy, [a, b, c, d, e, f, g, h, c, d], trees),
        forward(anatomy, [a, b, c, g, h], CacheLayout(cache, [Span(0, 0, 3), Span(1, 0, 2)])),
        forward(anatomy, [d, c, d], CacheLayout(cache, [Span(0, 3, 4), Span(1, 2, 4)])),
    ]
    packed = logits_of(anatomy, torch.cat(hidden)).float()
    expected = torch.cat(
        [own[0], own[1, 2:], own[2], own[0, :3], own[2, :2], own[0, 3:], own[2, 2:]]
    )
    return float((packed - expected).std(-1).norm() / expected.std(-1).norm())


@torch.no_grad()
def why_not_packed(anatomy: Anatomy) -> str | None:
    """Why this model needs its own forward pass, or None if packed passes give its logits."""
    try:
        _check_structure(anatomy)
        error = logit_error(anatomy)
    except InputError as reason:
        return str(reason)
    except Exception as failure:  # a model's own code can raise anything
        return f"a packed pass failed: {cause_of(failure)}"
    # Rounding alone stays well below this: 0.07% in float32, 6% in float16, 18% in bfloat16.
    if error <= 2 * torch.finfo(anatomy.model.dtype).eps ** 0.5:
        return None
    return "a packed pass does not give its logits"
