"""TransformerLens's per-head patching sweep. Runs in an environment of its own.

Reads [model, data type, threads, trials] and prints the measurement, both as JSON.
"""

import json
import sys

import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge

from benchmarks.measure import measure


def main() -> None:
    name, dtype, threads, trials = json.load(sys.stdin)
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model = TransformerBridge.boot_transformers(name, dtype=getattr(torch, dtype), device="cpu")
    clean, corrupt, places = (torch.tensor(column) for column in zip(*trials, strict=True))
    rows = torch.arange(len(trials))

    def total(logits: torch.Tensor) -> torch.Tensor:
        last = logits[:, -1].float()
        return (last[rows, clean[rows, places]] - last.mean(-1)).sum()

    def sweep() -> list[list[float]]:
        logits, cache = model.run_with_cache(clean, names_filter=lambda n: n.endswith("hook_z"))
        high, low = total(logits), total(model(corrupt))
        scores = patching.get_act_patch_attn_head_out_all_pos(
            model, corrupt, cache, lambda patched: (total(patched) - low) / (high - low)
        )
        return list(scores.tolist())

    print(json.dumps(measure(sweep)))


if __name__ == "__main__":
    main()
