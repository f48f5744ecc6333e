"""`ihtox suite --prompts` and `tune --prompts` on a local model."""

import json

import pytest
from harness import ours, stock
from scripted_model import Scripted, run_task
from tiny import CHAT_TEMPLATE, EOS

import ihtox_eval
from ihtox_eval.engines.local.generate import GenerateEngine
from ihtox_eval.errors import InputError
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.render.deploy_snippet import setting_to_paste
from ihtox_eval.results.runs import load_run
from ihtox_eval.suite import run as suite_run

TOOL = {"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi {{ x }}"}]


@pytest.fixture
def prompts(tmp_path, monkeypatch):
    monkeypatch.setattr("ihtox_eval.harness.model._environment", dict)

    def write(*rows):
        rows = [{"prompt": row} if isinstance(row, str) else row for row in rows]
        (tmp_path / "mine.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / "mine.jsonl"

    return write


def custom(lm, file, **metadata):
    return run_task(lm, "loops_custom", {"prompts": str(file)} | metadata, apply_chat_template=True)


def short(lm):
    lm.model.generation_config.eos_token_id = list(range(257))
    return lm


def rows_of(folder):
    (file,) = folder.rglob("samples_*.jsonl")
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.parametrize("load", [ours, stock])
def test_a_conversation_and_its_tools_reach_the_model_whole(checkpoint, prompts, load):
    template = "{% for t in tools or [] %}{{ t | tojson }}{% endfor %}" + CHAT_TEMPLATE
    lm = short(load(checkpoint(), chat_template_args={"chat_template": template}))
    run = custom(lm, prompts("42", {"messages": CHAT, "tools": [TOOL], "stop": "END"}))
    plain, chat = (row["arguments"][0] for row in run["samples"]["loops_custom"])
    assert plain[0] == f"<user>\n42{EOS}<assistant>\n"
    assert (
        chat[0]
        == f"{json.dumps(TOOL)}<system>\nBe brief.{EOS}<user>\nHi {{{{ x }}}}{EOS}<assistant>\n"
    )
    assert (plain[1]["until"], chat[1]["until"]) == ([], ["END"])


IMAGE = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
NO_SYSTEM = CHAT_TEMPLATE.replace("in messages", "in messages if m.role != 'system'")


@pytest.mark.parametrize(
    ("row", "template", "cause"),
    [
        ({"prompt": "Go", "tools": [TOOL]}, None, "leaves out `tools`"),
        ({"messages": CHAT}, NO_SYSTEM, r"leaves out message 1 \(system\)"),
        ({"messages": CHAT}, "{{ raise_exception('no system') }}", "refuses it .*no system"),
        ({"messages": [{"role": "user", "content": IMAGE}]}, None, "holds image_url"),
        ({"prompt": "Go", "response_format": {"type": "json_object"}}, None, "`response_format`"),
        ({"prompt": "x" * 1000}, None, "has room for 983 tokens"),
    ],
)
def test_what_would_not_reach_the_model_is_refused_by_line(
    checkpoint, prompts, row, template, cause
):
    lm = stock(checkpoint(), max_length=2003)
    first = {"messages": CHAT[1:]} if template == NO_SYSTEM or not template else None
    lm.chat_template_args = {"chat_template": template} if template else {}
    with pytest.raises(InputError, match=f"mine.jsonl, line {1 + bool(first)}: .*{cause}"):
        custom(lm, prompts(*filter(None, [first, row])))


def test_a_backend_that_does_not_say_why_a_reply_ended_has_no_usable(prompts):
    results = custom(Scripted(lambda _: "Fine."), prompts("a", "b"))["results"]["loops_custom"]
    assert ("usable,none" in results, results["stuck_rate,none"]) == (False, 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--samples", 4], "--samples has no effect on greedy"),
        (["--top-p", 90, "--temperature", 1], "top_p=90"),
        (["--temperature", "nan"], "temperature"),
        (["--max-tokens", 0], "max_tokens=0"),
        (["--tasks", "copy_fidelity", "--temperature", 1], "none is chosen"),
        (["--tasks", "loops_custom"], "Add --prompts"),
        (["--prompts", "BAD"], "line 2"),
    ],
)
def test_bad_input_is_refused_before_the_model_loads(ihtox, prompts, tmp_path, options, cause):
    options = [prompts("a", {"prompt": None}) if o == "BAD" else o for o in options]
    status, _, errors = ihtox("suite", "no/model", "-o", tmp_path / "out", *options)
    assert (status, cause in errors, "loading" in errors) == (2, True, False)


def test_samples_are_seeded_clustered_and_resumed(
    ihtox, looping_checkpoint, prompts, tmp_path, monkeypatch
):
    def suite(folder, *options):
        usual = ["--prompts", prompts("a", "b", "a"), "--temperature", 0.2, "--samples", 2]
        usual += ["--max-tokens", 20, "--variants", "baseline,dry", "-o", tmp_path / folder]
        return ihtox("suite", looping_checkpoint, *usual, *options)

    def texts(folder):
        return [row["resps"][0][0] for row in rows_of(tmp_path / folder / "baseline")]

    status, output, _ = suite("first")
    assert status == 0 and len(set(texts("first"))) == 6
    assert "of 6 replies" in output.rpartition("Verdict")[2] and "on 2 prompts" in " ".join(
        output.split()
    )
    assert list(load_run(tmp_path / "first/dry").entries) == ["loops_custom"]
    seeds = [
        [row["arguments"]["gen_args_0"]["arg_1"]["seed"] for row in rows_of(tmp_path / "first" / n)]
        for n in ("baseline", "dry")
    ]
    assert seeds[0] == seeds[1] and len(set(seeds[0])) == 6
    assert suite("other", "--seed", 1)[0] == 0 and not {*texts("other")} & {*texts("first")}

    finished, done = GenerateEngine._edited, []

    def interrupted(engine, reply):
        done.append(reply)
        if len(done) == 5:
            raise KeyboardInterrupt
        return finished(engine, reply)

    monkeypatch.setattr(GenerateEngine, "_edited", interrupted)
    assert suite("again", "--model-args", "batch_size=1")[0] == 130
    assert suite("again", "--model-args", "batch_size=2")[0] == 0
    assert (texts("again"), len(done)) == (texts("first"), 12 + 1)
    assert not (tmp_path / "again/.replies").exists()
    status, _, errors = suite("again", "--temperature", 0.3)
    assert (status, "temperature was 0.2, is now 0.3" in errors) == (2, True)


def test_a_preset_takes_whole_prompts_with_all_their_samples(ihtox, checkpoint, prompts, tmp_path):
    options = ["--preset", "quick", "--tasks", "loops_checked", "--variants", "baseline"]
    options += ["--temperature", 1, "--samples", 3, "--max-tokens", 2]
    assert ihtox("suite", checkpoint(), "-o", tmp_path / "out", *options)[0] == 0
    docs = [row["doc"] for row in rows_of(tmp_path / "out")]
    assert [doc["sample"] for doc in docs] == [0, 1, 2] * 8
    assert len({doc["cluster"] for doc in docs}) == 8 and len({doc["kind"] for doc in docs}) == 4


def test_tune_splits_the_prompts_and_needs_no_other_data(ihtox, checkpoint, prompts, tmp_path):
    options = ["--prompts", prompts(*"abcdefaa"), "--methods", "dry", "--trials", 1]
    status, output, _ = ihtox("tune", checkpoint(), "-o", tmp_path, *options, "--max-tokens", 4)
    assert (status, "No cost budget applies" in output, "gets stuck in" in output) == (
        1,
        True,
        True,
    )
    assert "No trial beat the baseline on the tuning" in output and "No remedy" not in output
    tuned, tested = (
        [row["doc"]["prompt"] for row in rows_of(tmp_path / part / "baseline")]
        for part in ("tune", "test")
    )
    assert sorted(tuned + tested) == sorted("abcdefaa")
    assert len(set(tuned)) == len(set(tested)) == 3


def test_the_pasted_setting_writes_what_was_measured(looping_checkpoint, prompts, tmp_path):
    variants = {
        "repetition_penalty": Variant(repetition_penalty=1.2),
        "dry": Variant(dry_multiplier=0.8),
        "loop": Variant(clock="loop", trigger=2, heads="L0H1+L1H0"),
    }
    options = {"prompts": prompts("a"), "max_tokens": 40}
    suite_run.run_suite(str(looping_checkpoint), tmp_path / "out", variants, **options)
    lm = stock(looping_checkpoint)
    lm.model.generation_config.update(repetition_penalty=3.0, no_repeat_ngram_size=2)
    for name in variants:
        (row,) = rows_of(folder := tmp_path / "out" / name)
        inputs = lm.tokenizer(row["arguments"]["gen_args_0"]["arg_0"], return_tensors="pt")
        names = {"ihtox_eval": ihtox_eval, "model": lm.model, "tokenizer": lm.tokenizer}
        names["inputs"] = inputs
        code = setting_to_paste(load_run(folder).entries["loops_custom"])[1]
        exec(code.replace("model.generate", "written = model.generate"), names)
        new = names["written"][0, inputs["input_ids"].shape[1] :]
        assert lm.tokenizer.decode(new, skip_special_tokens=True) == row["resps"][0][0]


def test_stuck_replies_are_stopped_only_on_request_and_keep_every_verdict(
    ihtox, checkpoint, prompts, tmp_path
):
    model = checkpoint(
        tie_word_embeddings=True, initializer_range=0.02, max_position_embeddings=8192
    )
    command = ["suite", model, "--prompts", prompts("a", "b"), "--variants", "baseline"]
    command += ["--max-tokens", 4300]
    assert ihtox(*command, "-o", tmp_path / "short", "--stop-stuck")[0] == 0
    assert ihtox(*command, "-o", tmp_path / "whole")[0] == 0
    for short, whole in zip(*(rows_of(tmp_path / n) for n in ("short", "whole")), strict=True):
        assert short["repairs"] == ["stopped early"] and "repairs" not in whole
        assert "loop_rate" in set(whole["metrics"]) - set(short["metrics"])
        assert {"usable", "stuck_rate", "cut_off_rate", "tokens"} < set(short["metrics"])
        assert all(short[name] == whole[name] for name in short["metrics"])
    status, _, error = ihtox(*command, "-o", tmp_path / "short", "--no-stop-stuck")
    assert status == 2 and "stop_stuck was True" in error
