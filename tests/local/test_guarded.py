"""The guard on a local model: in lm-eval, and around `generate`. All ways give one text."""

import functools

import pytest
import torch
from harness import HEADS, PROMPTS, ours, stock
from tiny import byte_tokenizer, tiny_model
from transformers import TextIteratorStreamer

from ihtox_eval import StuckError, Variant, guarded, watch
from ihtox_eval.engines.request import Request
from ihtox_eval.errors import InputError
from ihtox_eval.harness.engines import engine_for
from ihtox_eval.local.decoding import Job
from ihtox_eval.local.supervised_job import SupervisedJob
from ihtox_eval.text.watching import Watcher

BUDGET = 520


def replies(lm, prompts=PROMPTS[:3], **settings):
    settings = {"until": [], "max_new_tokens": BUDGET} | settings
    return engine_for(lm).generate([Request(p, settings) for p in prompts])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A model of letters alone, which loops, and under a penalty finds its end."""
    model, tokenizer = tiny_model(initializer_range=0.05, num_hidden_layers=3), byte_tokenizer()
    letters = [0, *tokenizer.encode("abcdefghijklmnopqrstuvwxyz")]
    model.lm_head.weight.data[[i for i in range(257) if i not in letters]] = 0
    model.save_pretrained(folder := tmp_path_factory.mktemp("letters"))
    tokenizer.save_pretrained(folder)
    return str(folder)


def texts(lm, prompts, **options):
    inputs = lm.tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
    output = lm.model.generate(**inputs, **{"max_new_tokens": BUDGET} | options)
    new = output[:, inputs["input_ids"].shape[1] :]
    assert new.shape[1] <= BUDGET
    return lm.tokenizer.batch_decode(new, skip_special_tokens=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"schedule": "none", "guard": True},
        {"guard": True, "guard_descales": True, "scale": 0, "guard_temperature": 0.05},
    ],
)
def test_every_way_repairs_alike(path, settings):
    plain = replies(ours(path, schedule="none"))
    lm = ours(path, batch_size=3, **settings)
    found = replies(lm)
    assert any(map(watch, plain)) and not any(map(watch, found))
    for before, after in zip(plain, found, strict=True):
        assert after.tokens <= 2 * BUDGET and bool(after.repairs) == bool(watch(before))
        assert before.text[:2] == after.text[:2]
    assert replies(lm, min_new_tokens=0) == found  # through transformers' generate
    lm.engine.share_starts()
    assert replies(lm) == replies(lm) == found  # the second time, from the first attempts
    with guarded(lm.model, lm.tokenizer, heads=HEADS, **settings):
        assert texts(lm, PROMPTS[:3]) == [reply.text for reply in found]
        assert lm.model.ihtox_repairs == [reply.repairs for reply in found]
    assert "generate" not in vars(lm.model)


def test_healthy_replies_keep_their_text_when_sampled_in_a_batch(path):
    lm, options = stock(path, batch_size=3), {"do_sample": True, "max_new_tokens": 80}
    torch.manual_seed(0)
    expected = texts(lm, PROMPTS[:3], num_return_sequences=2, **options)
    with guarded(lm.model, lm.tokenizer):
        torch.manual_seed(0)
        assert texts(lm, PROMPTS[:3], num_return_sequences=2, **options) == expected
        assert lm.model.ihtox_repairs == [()] * 6
    assert replies(ours(path, schedule="none", guard=True), seed=1, **options) == replies(
        lm, seed=1, **options
    )


def test_stock_hf_can_be_guarded_and_a_retry_spends_new_budgets(path):
    engine, request = engine_for(stock(path)), ("a", {"max_gen_toks": BUDGET})
    engine.switch(Variant(retries=1, retry_temperature=1e-4))
    (reply,) = engine.generate([Request(*request)])
    assert reply.repairs == ("retried", "ended") and watch(reply) and reply.tokens >= 2 * 300


@pytest.mark.parametrize("load", [functools.partial(ours, schedule="none"), stock])
def test_a_stuck_reply_can_be_stopped_early_and_counts_as_its_whole_budget(path, load):
    lm, long = load(path, max_length=4096), {"prompts": ["a"], "max_new_tokens": 2600}
    whole, stopped = replies(lm, **long), replies(lm, **long, stop_stuck=True)
    assert any(reply.repairs for reply in stopped)
    for before, after in zip(whole, stopped, strict=True):
        assert (after.ending, after.tokens) == (before.ending, before.tokens)
        assert before.text.startswith(after.text)
        assert after.repairs == ("stopped early",) * bool(Watcher("a").feed(before.text))
        assert (len(after.text) < len(before.text)) == bool(after.repairs)


def test_a_streamer_gets_the_repaired_reply_and_no_loop(path):
    lm = stock(path)
    streamer = TextIteratorStreamer(lm.tokenizer, skip_prompt=True, skip_special_tokens=True)
    with guarded(lm.model, lm.tokenizer):
        (text,) = texts(lm, ["a"], streamer=streamer)
        assert lm.model.ihtox_repairs[0]
    assert "".join(streamer) == text and not watch(text)


def test_a_stuck_reply_can_be_an_error_and_then_scores_nothing(path):
    lm = stock(path)
    with guarded(lm.model, lm.tokenizer, guard_fails=True), pytest.raises(StuckError) as raised:
        texts(lm, ["a"])
    assert 1 < raised.value.output.shape[1] < BUDGET
    (reply,) = replies(ours(path, schedule="none", guard=True, guard_fails=True), ["a"])
    assert (reply.text, reply.is_unrepaired, reply.failed) == ("", True, False)


def test_a_right_answer_that_repeats_is_left_alone_around_generate():
    model, tokenizer = tiny_model(num_hidden_layers=1), byte_tokenizer()
    inputs = tokenizer(['Say "word" 500 times.'], return_tensors="pt")
    answer = [*tokenizer.encode("word " * 500), 0]

    def allowed(_, so_far):
        return [answer[len(so_far) - inputs["input_ids"].shape[1]]]

    with guarded(model, tokenizer):
        output = model.generate(**inputs, prefix_allowed_tokens_fn=allowed, max_new_tokens=3000)
        assert model.ihtox_repairs == [()] and output[0, -len(answer) :].tolist() == answer


@pytest.mark.parametrize("option", [{"num_beams": 2}, {"output_scores": True}])
def test_what_cannot_be_repaired_is_refused(path, option):
    lm = stock(path)
    with guarded(lm.model, lm.tokenizer), pytest.raises(InputError):
        texts(lm, ["a"], **option)


def test_a_continuation_keeps_the_meaning_of_generates_options():
    model, tokenizer = tiny_model(num_hidden_layers=1), byte_tokenizer()
    loops = ['["Lyon", ' + '"Paris", ' * 200, '["Oslo", ' + '"Nice", ' * 200]

    def allowed(row, so_far):
        said = tokenizer.decode(so_far[2:])
        if loops[row].startswith(said):
            return tokenizer.encode(loops[row][len(said)])
        return [0] if said.endswith("!") else tokenizer.encode("!?"[row])

    inputs = tokenizer(["P:", "Q:"], return_tensors="pt")
    options = {"position_ids": torch.arange(2).repeat(2, 1), "prefix_allowed_tokens_fn": allowed}
    with guarded(model, tokenizer, guard_rewinds=2):
        output = model.generate(**inputs, **options, min_new_tokens=10, max_new_tokens=700)
    first, second = tokenizer.batch_decode(output[:, 2:], skip_special_tokens=True)
    assert first == '["Lyon", "Paris"]!' and second.startswith('["Oslo", "Nice"]?')


def test_a_stop_string_that_spans_a_rewind_ends_the_reply():
    tokenizer = byte_tokenizer()
    given = Job(tokenizer.encode("Q"), 900, lambda new: "\n\n" in tokenizer.decode(new[-4:]))
    supervisor = Variant(guard=True, guard_patience=0).supervise("Q", 900)
    supervised = SupervisedJob(given, supervisor, tokenizer, is_greedy=True)
    job = supervised.first_attempt()
    for script in ("The answer is 4.\n" * 100, "\nAnd more."):
        tokens = tokenizer.encode(script)
        new = next(tokens[:n] for n in range(1, 900) if job.is_finished(tokens[:n]))
        job = job.next_attempt(new)
    assert job is None and supervisor.reply.ending == "stop"
    assert tokenizer.decode(supervised.tokens) == "The answer is 4.\n\n"
