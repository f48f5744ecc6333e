"""What a checkpoint brings along must not change our tasks' results unasked."""

import lm_eval
import pytest
from harness import ours, stock
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from scripted_model import run_task
from tiny import CHAT_TEMPLATE, EOS, save_checkpoint, tiny_model

from ihtox_eval.engines.request import Request
from ihtox_eval.errors import InputError
from ihtox_eval.harness.engines import engine_for
from ihtox_eval.harness.loading import load_model

OPINIONS = {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "max_new_tokens": 3}
# As Qwen3's: an answer that is there already gets an empty reasoning block, and a new one none.
THINKING = CHAT_TEMPLATE.replace(
    "{{ m.content", "{% if m.role == 'assistant' %}<think></think>\n\n{% endif %}{{ m.content"
)


def texts(lm, task, **settings):
    loaded = TaskManager(include_defaults=False).load([task])
    loaded["tasks"][task].set_config("generation_kwargs", settings, update=True)
    return [row["resps"][0][0] for row in lm_eval.evaluate(lm, loaded, limit=1)["samples"][task]]


@pytest.fixture(scope="module")
def opinionated(tmp_path_factory):
    model = tiny_model(initializer_range=0.07)
    model.generation_config.update(**OPINIONS)
    return save_checkpoint(tmp_path_factory.mktemp("opinionated"), model)


@pytest.mark.parametrize("task", ["loops_open", "copy_fidelity_plain", "generated_text"])
def test_a_checkpoints_settings_stay_out_on_hf(opinionated, looping_checkpoint, task):
    lm, expected = stock(opinionated), texts(stock(looping_checkpoint), task, max_gen_toks=40)
    assert texts(lm, task, max_gen_toks=40) == expected
    assert texts(lm, task, max_gen_toks=40, repetition_penalty=1.5) != expected  # when asked for
    assert lm.model.generation_config.repetition_penalty == 1.5


def test_other_peoples_tasks_run_as_without_us(opinionated, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"text": "Hello"}')
    theirs = {"task": "theirs", "dataset_path": "json", "test_split": "train"}
    theirs |= {"dataset_kwargs": {"data_files": str(tmp_path / "rows.jsonl")}}
    theirs |= {"doc_to_text": "text", "doc_to_target": "text", "output_type": "generate_until"}
    loaded = TaskManager(include_defaults=False).load([theirs, "loops_open"])
    loaded["tasks"]["loops_open"].set_config("generation_kwargs", {"max_gen_toks": 9}, update=True)
    samples = lm_eval.evaluate(stock(opinionated), loaded, limit=1)["samples"]
    assert [len(samples[name][0]["resps"][0][0]) for name in ("theirs", "loops_open")] == [3, 9]


@pytest.mark.parametrize("load", [stock, ours])
@pytest.mark.parametrize("settings", [{}, {"min_new_tokens": 0}])
def test_replies_say_why_they_ended(looping_checkpoint, load, settings):
    lm = load(looping_checkpoint, batch_size=4)
    engine = engine_for(lm)

    def replies(*prompts, until=()):
        options = {"until": list(until), "max_gen_toks": 12} | settings
        return engine.generate([Request(p, options) for p in prompts])

    prompts = ["Hello there", "ab"]
    assert [(r.ending, r.tokens, r.prompt_tokens) for r in replies(*prompts)] == [
        ("length", 12, 11),
        ("length", 12, 2),
    ]
    first = int(lm.model(lm.tok_batch_encode(["ab"])[0]).logits[0, -1].argmax())
    assert [r.ending for r in replies("ab", until=[replies("ab")[0].text[3]])] == ["stop"]
    lm.model.generation_config.eos_token_id = [0, first]
    assert [(r.ending, r.tokens) for r in replies(*prompts)] == [("length", 12), ("stop", 1)]


@pytest.mark.parametrize(("template", "opening"), [(THINKING, "<think></think>\n\n"), (None, "")])
def test_every_n_runs_in_the_same_mode_of_the_template(checkpoint, template, opening):
    lm = stock(checkpoint(), chat_template_args={"chat_template": template} if template else {})

    def answer_so_far(task, **metadata):
        manager = TaskManager(include_defaults=False, metadata={"words": ["x"]} | metadata)
        loaded = manager.load([task])["tasks"][task]
        loaded.build_all_requests(apply_chat_template=True, chat_template=lm.apply_chat_template)
        return loaded.instances[0].args[0].partition(f"{EOS}<assistant>\n")[2]

    assert answer_so_far("repetition_8") == opening
    assert answer_so_far("repetition_16") == opening + "x x x x x x x x"
    assert (
        answer_so_far("repetition_8", prefill=0) == answer_so_far("repetition_16", prefill=0) == ""
    )
    with pytest.raises(InputError, match="skips the reasoning"):
        answer_so_far("repetition_8", enable_thinking=True)


@pytest.mark.parametrize("load", [stock, ours])
def test_the_judge_is_the_loaded_model_untouched(checkpoint, monkeypatch, load):
    lm = load(checkpoint())
    lm.model.lm_head.weight.data *= 0.5  # as quantizing would: no copy from the disk has this
    monkeypatch.setattr(HFLM, "_create_model", pytest.fail)
    (row,) = run_task(lm, "generated_text", {"pretrained": checkpoint()}, limit=1)["samples"][
        "generated_text"
    ]
    prompt, text = (lm.tok_encode(part) for part in (row["arguments"][0][0], row["resps"][0][0]))
    ids = lm.model.lm_head.weight.new_tensor([prompt + text]).long()
    chances = lm.model(ids).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    expected = chances[range(len(text)), text].sum().item()
    assert row["generated_perplexity"] == (pytest.approx(expected, rel=1e-4), len(text))


@pytest.mark.parametrize("backend", ["hf", "ihtox-descaled"])
def test_a_gguf_file_and_an_lfs_pointer_are_named(tmp_path, backend):
    (tmp_path / "model.Q4_0.gguf").write_bytes(b"GGUF\x03\0\0\0")
    for name in (tmp_path, tmp_path / "model.Q4_0.gguf"):
        with pytest.raises(InputError, match=r"is a GGUF model.*llama\.cpp"):
            load_model(backend, {"pretrained": str(name)})
    folder = save_checkpoint(tmp_path / "clone", tiny_model())
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
    (tmp_path / "clone/model.safetensors").write_text(pointer)
    with pytest.raises(InputError, match=r"model\.safetensors .*Git LFS"):
        load_model(backend, {"pretrained": folder})
