"""A tiny random model of any causal type in transformers, and a check of ours against an oracle.

The oracle shares no code with the product. It knows projections by name, takes the number of heads
from the configuration, and runs the whole text again for each token.
"""

import contextlib
import math
import re

import torch
from harness import generate, likelihoods, ours, stock
from tiny import WINDOW, byte_tokenizer
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, PreTrainedConfig

from ihtox_eval.remedies.variant import Variant

_SIZES = {
    32: "hidden_size d_model n_embd embedding_size word_embed_proj_dim emb_dim embedding_dim "
    "attention_hidden_size lru_width intermediate_size moe_intermediate_size ffn_dim n_inner dff "
    "shared_intermediate_size shared_expert_intermediate_size intermediate_size_mlp d_ff "
    "decoder_ffn_dim encoder_ffn_dim ffn_hidden_size expert_ffn_hidden_size mamba_d_ssm "
    "moe_shared_expert_intermediate_size dense_intermediate_size",
    4: "num_hidden_layers num_layers n_layer n_layers decoder_layers encoder_layers n_head n_heads "
    "num_attention_heads num_heads attention_heads decoder_attention_heads encoder_attention_heads "
    "num_key_value_heads num_experts num_local_experts n_routed_experts moe_num_experts rotary_dim "
    "linear_num_key_heads linear_num_value_heads linear_num_heads mamba_n_heads mamba_num_heads "
    "swa_num_attention_heads swa_num_key_value_heads",
    8: "head_dim global_head_dim kv_channels qk_rope_head_dim qk_nope_head_dim v_head_dim "
    "kv_lora_rank q_lora_rank linear_key_head_dim linear_value_head_dim linear_head_dim state_size "
    "mamba_d_state ssm_state_size mamba_chunk_size chunk_size hidden_size_per_layer_input "
    "mamba_head_dim swa_head_dim",
    2: "num_experts_per_tok moe_topk moe_k top_k_experts",
    1: "n_group topk_group n_groups first_k_dense_replace",
    0: "num_kv_shared_layers",
    257: "vocab_size vocab_size_per_layer_input",
    WINDOW: "sliding_window attention_chunk_size window_size",
}
_SMALL = {name: size for size, names in _SIZES.items() for name in names.split()}
_UNSET = {"num_key_value_heads", "num_experts_per_tok", "n_routed_experts"}  # None by default
_HYBRID = {"layer_types": ["linear_attention", "full_attention"] * 2}
_SPECIAL = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "falcon_h1": {"mamba_d_head": 8},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "granite": {"logits_scaling": 4.0, "residual_multiplier": 0.3},
    "dots1": {"n_shared_experts": 1},
    "hunyuan_v1_dense": {"head_dim": 8},
    "hunyuan_v1_moe": {"head_dim": 8},
    "ministral": {"head_dim": 8},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": _HYBRID,
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"head_dim": 16},
    "xmod": {"default_language": "en_XX"},
}
_MAX_WEIGHTS = 30_000_000
_PROJECTION = re.compile(
    r"\.(\d+)\.(?!.*(cross|encoder_attn|linear_attn|mamba|conv|mlp|base_layer))(.*\.)?"
    r"(o_proj|\w*(attn|attention)\.(c_proj|out_proj|dense|output\.dense|Wo))$"
)
PROMPTS = ["The quick brown fox jumps", "ab ab a"]
PAIRS = [("Question: which?\nAnswer:", " that other one"), ("Question: which?\nAnswer:", " a")]
STEPS = 5


def _small_config(kind, special):
    default, settings = kind(), {}
    for name, value in default.to_dict().items():
        if isinstance(part := vars(default).get(name), PreTrainedConfig):
            settings[name] = _small_config(type(part), {}).to_dict()
        elif name in _SMALL and (isinstance(value, int) or name in _UNSET):
            settings[name] = _SMALL[name]
        elif name in ("pad_token_id", "bos_token_id", "eos_token_id"):
            settings[name] = 0
        elif name in ("initializer_range", "init_std"):
            settings[name] = 0.2
        elif name == "is_decoder":
            settings[name] = True
    return kind(**settings | special)


def family_model(model_type, **overrides):
    config = _small_config(CONFIG_MAPPING[model_type], _SPECIAL.get(model_type, {}) | overrides)
    with torch.device("meta"):
        if (size := AutoModelForCausalLM.from_config(config).num_parameters()) > _MAX_WEIGHTS:
            raise MemoryError(f"{size} weights")
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).float().eval()
    for name, weight in model.named_parameters():
        if model_type == "openai-gpt" and ".c_" in name:  # it ignores initializer_range
            weight.data *= 10
    model.generation_config.forced_eos_token_id = None  # a decoding setting, which we leave out
    return model


def as_lm(load, model, **arguments):
    return load(
        model, **{"tokenizer": byte_tokenizer(), "backend": "causal", "max_length": 99} | arguments
    )


class Oracle:
    """The paper's schedule on head 1 of the first attention layer and head 2 of the last."""

    def __init__(self, model):
        self.model = model
        found = [
            (int(match[1]), module)
            for name, module in model.named_modules()
            if (match := _PROJECTION.search("." + name))
            and not re.search("vision|image|audio", name)
            and "Lightning" not in type(model.get_submodule(name.rpartition(".")[0])).__name__
        ]
        if len(dict(found)) < len(found):  # several attentions in a layer count as several layers
            found = list(enumerate(module for _, module in found))
        self.chosen = [(*found[0], 1), (*found[-1], 2)]
        self.heads = "+".join(f"L{layer}H{head}" for layer, _, head in self.chosen)
        self.width = _SMALL["num_attention_heads"]

    @torch.no_grad()
    def logits(self, prompt, new):
        times = range(2 - len(prompt), len(new) + 2)
        factors = torch.tensor([[1 / math.log(t + 2) if t > 0 else 1.0] for t in times])
        with contextlib.ExitStack() as stack:
            for _, module, head in self.chosen:

                def hook(_, args, head=head):
                    parts = list(args[0].chunk(self.width, -1))
                    parts[head] = parts[head] * factors
                    return torch.cat(parts, -1), *args[1:]

                stack.enter_context(module.register_forward_pre_hook(hook))
            output = self.model(input_ids=torch.tensor([prompt + new]), use_cache=False)
        return output.logits[0, len(prompt) - 1 :]

    def likelihood(self, prompt, new):
        return float(self.logits(prompt, new[:-1]).log_softmax(-1)[range(len(new)), new].sum())

    def continuation(self, prompt):
        new = []
        while len(new) < STEPS and new[-1:] != [0]:
            new.append(int(self.logits(prompt, new)[-1].argmax()))
        return new


def run(lm):
    return likelihoods(lm, PAIRS), generate(lm, PROMPTS, max_gen_toks=STEPS)


def _is_close(ours, theirs):
    return all(abs(a - b) < 5e-4 for a, b in zip(ours, theirs, strict=True))


@torch.no_grad()
def agrees_with_itself(model):
    """Whether transformers' `generate` sees the logits of the model's plain forward pass."""
    ids = torch.arange(1, 20)[None]
    options = {"return_dict_in_generate": True, "output_logits": True, "max_new_tokens": STEPS}
    output = model.generate(ids, attention_mask=ids > 0, do_sample=False, **options)
    plain = model(input_ids=output.sequences[:, :-1], use_cache=False).logits[0, 18:]
    return torch.allclose(torch.cat(output.logits), plain, atol=1e-3)


def check_descaling(lm, untouched):
    oracle = Oracle(lm.model)
    lm.set_variant(Variant(heads=oracle.heads))
    scores, texts = run(lm)
    assert _is_close(scores, [oracle.likelihood(*lm._encode_pair(*pair)) for pair in PAIRS]), (
        "scores"
    )
    assert abs(scores[0] - untouched[0]) > 1e-3, "descaling changes nothing"
    prompts = list(map(lm.tok_encode, PROMPTS))
    assert texts == [lm.tok_decode(oracle.continuation(prompt)) for prompt in prompts], "texts"
    # A few greedy tokens can survive wrong factors, so also compare what `generate` sees.
    ids = torch.tensor(prompts[:1])
    options = {"return_dict_in_generate": True, "output_logits": True}
    with lm.engine.generating():
        output = lm._model_generate(
            ids, ids.shape[1] + STEPS, [], attention_mask=ids > 0, **options
        )
    expected = oracle.logits(prompts[0], output.sequences[0, ids.shape[1] : -1].tolist())
    assert torch.allclose(torch.cat(output.logits), expected, atol=1e-3), "logits in generate"


def check(model, expected=None):
    """Our model, after checking its baseline against `hf` and any descaling against the oracle."""
    expected = expected or run(as_lm(stock, model))
    lm = as_lm(ours, model, schedule="none")
    scores, texts = run(lm)
    assert _is_close(scores, expected[0]), "baseline scores"
    if not lm.engine.why_no_heads:
        check_descaling(lm, scores)
    assert texts == expected[1], "baseline texts"
    return lm
