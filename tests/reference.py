"""Slow, plain calculations to check the product against. They share no code with it."""

import copy
import math

import torch

PROJECTIONS = ("attn.c_proj", "attention.dense", "self_attn.o_proj")
SCHEDULES = {
    "log": lambda t: 1 / math.log(t + 2),
    "linear": lambda t: 1 / t,
    "constant": lambda t: 0.5,
}


def on_cpu(model):
    """A copy, so that a model on a GPU is checked against another device's arithmetic."""
    return copy.deepcopy(model).cpu()


def projections(model):
    return [module for name, module in model.named_modules() if name.endswith(PROJECTIONS)]


class ScaledWeights:
    """Descaling done by rewriting the projections' weight columns before each single-token step."""

    def __init__(self, model, heads, factor):
        model = on_cpu(model)
        self.model = model.merge_and_unload() if hasattr(model, "merge_and_unload") else model
        self.factor = factor
        self.columns = []
        for name in heads.split("+"):
            layer, head = map(int, name[1:].split("H"))
            module = projections(self.model)[layer]
            weight = module.weight.data
            weight = weight if isinstance(module, torch.nn.Linear) else weight.T
            view = weight.chunk(self.model.config.num_attention_heads, dim=1)[head]
            self.columns.append((view, view.clone()))

    @torch.no_grad()
    def step(self, tokens, cache, factor):
        for view, original in self.columns:
            view.copy_(original * factor)
        output = self.model(torch.tensor([tokens]), cache=cache, use_cache=True)
        return output.logits[0, -1], output.cache

    def logits(self, prompt, continuation):
        """The logits that predict each token of the continuation."""
        cache = self.step(prompt[:-1], None, 1.0)[1] if len(prompt) > 1 else None
        rows = []
        for t, token in enumerate([prompt[-1], *continuation[:-1]], start=1):
            row, cache = self.step([token], cache, self.factor(t))
            rows.append(row)
        return torch.stack(rows)

    def likelihood(self, prompt, continuation):
        log_probs = self.logits(prompt, continuation).log_softmax(-1)
        return float(log_probs[range(len(continuation)), continuation].sum())


def answer_logits(model, ids, trials):
    last = model(ids).logits[:, -1]
    return last[range(len(trials)), [trial.answer for trial in trials]] - last.mean(-1)


@torch.no_grad()
def patching_effects(model, trials):
    """Three whole passes for each head and trial: effects [layer, head, trial], and gaps."""
    model = on_cpu(model)
    modules, n_heads = projections(model), model.config.num_attention_heads
    effects = torch.zeros(len(modules), n_heads, len(trials))
    clean, corrupt = (torch.tensor([trial[i] for trial in trials]) for i in (0, 1))

    def logit(ids):
        return answer_logits(model, ids, trials)

    saved = []
    hooks = [m.register_forward_pre_hook(lambda _, args: saved.append(args[0])) for m in modules]
    clean_logit = logit(clean)
    for hook in hooks:
        hook.remove()
    corrupt_logit = logit(corrupt)
    for layer, module in enumerate(modules):
        for head in range(n_heads):

            def patch(_, args, layer=layer, head=head):
                parts = list(args[0].chunk(n_heads, -1))
                parts[head] = saved[layer].chunk(n_heads, -1)[head]
                return (torch.cat(parts, -1),)

            with module.register_forward_pre_hook(patch):
                effects[layer, head] = logit(corrupt) - corrupt_logit
    return effects, clean_logit - corrupt_logit


def loop_times(prompt, new, trigger, memory=256):
    """`clock=loop` as the docs define it: t after each number of new tokens, 0 if not gated."""

    def places(tokens, pair):
        return [i + 2 for i in range(len(tokens)) if list(tokens[i : i + 2]) == pair]

    times, level = [0], 0
    for end in range(1, len(new) + 1):
        pair = list(new[max(end - 2, 0) : end])
        earlier = places(new[: end - 1], pair)
        repeat = len(earlier) > len(places(prompt, pair))
        near, far = (sum(end - place <= n for place in earlier) for n in (memory, 4 * memory))
        repeat &= near >= 1 or far >= 2
        level = sorted([0, level + (1 if repeat else -1), trigger])[1]
        times.append(times[-1] + 1 if level == trigger else 0)
    return times
