"""Tiny random-weight models of nine well-known architectures, saved like real checkpoints."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

EOS = "<|end|>"
# Trims each message, as many real templates do.
CHAT_TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>\n{{ m.content | trim }}" + EOS + "{% endfor %}"
    "{% if add_generation_prompt %}<assistant>\n{% endif %}"
)
WINDOW = 12
_COMMON = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 16384,
    "initializer_range": 0.2,
}
_GROUPED = _COMMON | {"num_key_value_heads": 2}
_MIXED_WINDOWS = {
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
}
ARCHITECTURES = {
    "gpt2": {key: value for key, value in _COMMON.items() if key != "intermediate_size"},
    "gpt_neox": _COMMON,
    "llama": _GROUPED,
    "mistral": _GROUPED | {"sliding_window": WINDOW},
    "qwen2": _GROUPED | _MIXED_WINDOWS | {"use_sliding_window": True},
    "qwen3": _GROUPED | {"head_dim": 16},
    "gemma2": _GROUPED | _MIXED_WINDOWS | {"head_dim": 16, "tie_word_embeddings": False},
    "gemma3_text": _GROUPED | _MIXED_WINDOWS | {"head_dim": 16, "tie_word_embeddings": False},
    "phi3": _GROUPED | {"sliding_window": WINDOW},
}
KINDS = [*ARCHITECTURES, "llama+lora", "gpt2+lora"]


def byte_tokenizer():
    """One token per byte, and an end token that also pads."""
    vocabulary = {c: i for i, c in enumerate([EOS, *sorted(pre_tokenizers.ByteLevel.alphabet())])}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=EOS, pad_token=EOS, chat_template=CHAT_TEMPLATE
    )


def tiny_model(model_type="llama", seed=0, **overrides):
    tokens = {"vocab_size": 257, "eos_token_id": 0, "bos_token_id": 0, "pad_token_id": 0}
    config = AutoConfig.for_model(model_type, **ARCHITECTURES[model_type] | tokens | overrides)
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config).eval()


def save_checkpoint(folder, model):
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return str(folder)


def save_adapter(folder, model):
    """A LoRA adapter on every linear layer, with weights that do change the model."""
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=4,
        target_modules="all-linear",
        init_lora_weights=False,
        fan_in_fan_out=model.config.model_type == "gpt2",
    )
    get_peft_model(model, config).save_pretrained(folder)
    return str(folder)
