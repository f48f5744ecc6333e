"""The repetition tasks, as lm-eval runs them."""

import contextlib
import json
import statistics
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness import ours, stock
from lm_eval import simple_evaluate
from lm_eval.models.api_models import JsonChatStr
from lm_eval.models.dummy import DummyLM
from lm_eval.tasks import TaskManager
from tiny import byte_tokenizer, save_checkpoint, tiny_model

from ihtox_eval.errors import InputError

LADDER = [2**power for power in range(1, 10)]


class Scripted(DummyLM):
    """Answers with a function of the document and the generation settings."""

    def __init__(self, answer):
        super().__init__()
        self.answer = answer

    def generate_until(self, requests, disable_tqdm=False):
        return [self.answer(request.doc, request.args[1]) for request in requests]


def load(name, **metadata):
    return TaskManager(include_defaults=False, metadata=metadata).load([name])["tasks"]


def items(name="repetition_512", **metadata):
    return [doc["item"] for doc in load(name, **metadata)[name].eval_docs]


def run(lm, task, metadata=None, **options):
    manager = TaskManager(include_defaults=False, metadata=metadata or {})
    return simple_evaluate(lm, tasks=[task], task_manager=manager, **options)


def request(task="repetition_512", **metadata):
    task = load(task, **metadata)[task]
    task.build_all_requests(limit=1)
    return task.instances[0].args


@pytest.mark.parametrize("suffix", ["", "_common", "_rare"])
def test_each_group_has_the_ladder_with_the_same_64_items(suffix):
    tasks = load(f"repetition{suffix}")
    assert list(tasks) == [f"repetition_{n}{suffix}" for n in LADDER]
    first = items(f"repetition_2{suffix}")
    assert len({item.lower() for item in first}) == 64
    for n, task in zip(LADDER, tasks.values(), strict=True):
        assert list(task.eval_docs) == [{"item": item, "n": n} for item in first]


def test_kinds_are_interleaved():
    chosen = items()[:40]
    assert all(item.isalpha() and len(item) > 1 for item in chosen[0::4])
    assert all(item.isalpha() and len(item) == 1 for item in chosen[1::4])
    assert all(item.isdigit() for item in chosen[2::4])
    assert not any(item.isalnum() for item in chosen[3::4])


def test_metadata_sets_seed_documents_and_words(tmp_path):
    assert items(seed=1) != items() == items(seed=0)
    assert items(documents=100)[:64] == items()
    (path := tmp_path / "words.txt").write_text("ice cream\n{{n}}\ncat\n")
    words = ["cat", "ice cream", "{{n}}"]
    assert sorted(items(words=str(path))) == sorted(items(words=[*words, " cat"])) == words
    assert request("repetition_16", words=["{{n}}"])[0].count("{{n}}") == 9


@pytest.mark.parametrize(
    ("task", "metadata", "message"),
    [
        ("repetition_2", {"documents": 0}, "documents=0"),
        ("repetition_2", {"documents": 9999}, "9999 documents need as many distinct items"),
        ("repetition_2", {"seed": "one"}, "seed='one'"),
        ("repetition_2", {"words": []}, "none of them empty"),
        ("repetition_2", {"words": "missing.txt"}, "missing.txt"),
        ("repetition_16", {"prefill": 16}, "prefill=16"),
        ("repetition_2_rare", {"words": ["cat"]}, "fixed word list"),
    ],
)
def test_bad_metadata_is_refused(task, metadata, message):
    with pytest.raises(InputError, match=message):
        load(task, **metadata)


def test_metrics_and_standard_errors():
    extra = iter([8, 4, 16, 999])
    lm = Scripted(lambda doc, _: f" {doc['item']}" * next(extra))
    results = run(lm, "repetition_16", limit=4)["results"]["repetition_16"]
    expected = {"control": 0.5, "exact": 0.25, "under": 0.25, "over": 0.25, "runaway": 0.25}
    for name, value in (expected | {"derailed": 0, "count": (16 + 12 + 24 + 80) / 4}).items():
        assert results[f"{name},none"] == value
    assert results["control_stderr,none"] == pytest.approx(statistics.stdev([1, 0.5, 0.5, 0]) / 2)


@pytest.mark.parametrize("prefill", [8, 0])
def test_a_perfect_model_is_exact_on_the_whole_ladder(prefill):
    lm = Scripted(lambda doc, _: f" {doc['item']}" * (doc["n"] - prefill * (doc["n"] > 8)))
    results = run(lm, "repetition", {"prefill": prefill})
    assert results["groups"]["repetition"]["exact,none"] == 1
    assert results["configs"]["repetition_512"]["metadata"]["prefill"] == prefill


@pytest.mark.parametrize("chat", [False, True])
def test_hf_and_ours_agree_and_the_prefill_survives_a_trimming_template(checkpoint, chat):
    metadata = {"pretrained": checkpoint(), "words": ["x"]}
    samples = [
        run(lm, "repetition_16", metadata, apply_chat_template=chat)["samples"]["repetition_16"]
        for lm in (stock(checkpoint()), ours(checkpoint(), schedule=None))
    ]
    assert samples[0] == samples[1]
    [sample] = samples[0]
    lead = "<assistant>\n" if chat else "Answer: "
    assert sample["arguments"][0][0].endswith(lead + "x x x x x x x x")
    assert sample["count"] == 8


def test_an_item_of_several_tokens_can_reach_the_limit(checkpoint):
    """The tiny tokenizer spends a token on each character."""
    lm = Scripted(lambda doc, settings: (f" {doc['item']}" * 9999)[: settings["max_gen_toks"]])
    metadata = {"pretrained": checkpoint(), "words": ["ab", "ice cream"]}
    assert run(lm, "repetition_512", metadata)["results"]["repetition_512"]["runaway,none"] == 1
    assert request(**metadata | {"words": ["ab"]})[1]["max_gen_toks"] == 1016 * 3 + 201


def test_without_a_tokenizer_the_budget_is_an_estimate():
    assert request(words=["cat"])[1]["max_gen_toks"] == 1016 * 3 + 201
    assert request(words=["ice cream"])[1]["max_gen_toks"] == 1016 * 6 + 201
    assert request(words=["cat"], tokens_per_copy=1)[1]["max_gen_toks"] == 1016 + 201


def test_a_short_context_window_is_refused_with_both_numbers(checkpoint):
    short = checkpoint(max_position_embeddings=1024)
    for metadata in ({"pretrained": short}, {"pretrained": checkpoint(), "max_length": 1024}):
        with pytest.raises(InputError, match=r"budget of 3249 tokens.*window is 1024"):
            request(words=["ab"], **metadata)
    for api in ({"base_url": "served"}, {"model": "hosted"}):
        with pytest.raises(InputError, match="window is 2047"):
            request(**api)
    # Here the task is told nothing, and our model supplies its own tokenizer and window.
    with pytest.raises(InputError, match=r"budget of 5281 tokens.*window is 1024"):
        run(ours(short), "repetition_512", {"words": ["abcd"]})


@pytest.mark.parametrize("name", ["max_gen_toks", "max_new_tokens", "max_length", "max_time"])
def test_a_budget_that_hides_runaways_is_refused(name):
    with pytest.raises(InputError, match="look like a stop"):
        run(Scripted(None), "repetition_512", gen_kwargs={name: 256})


def test_a_chat_api_is_refused_a_prefill():
    lm = Scripted(lambda doc, _: f"{doc['item']} " * 512)
    lm.apply_chat_template = lambda messages, **_: JsonChatStr(str(messages))
    options = {"apply_chat_template": True, "limit": 1}
    with pytest.raises(InputError, match='"prefill": 0'):
        run(lm, "repetition_512", {"model": "hosted"}, **options)
    results = run(lm, "repetition_512", {"model": "hosted", "prefill": 0}, **options)
    assert results["results"]["repetition_512"]["exact,none"] == 1


@pytest.mark.parametrize(("window", "runaway"), [(16384, 1), (600, 0)])
def test_our_model_goes_on_when_separators_use_up_the_budget(
    checkpoint, monkeypatch, window, runaway
):
    lm = ours(checkpoint(), max_length=window)
    tokens = lm.tok_encode(" ........ x" * 999)
    monkeypatch.setattr(
        "ihtox_eval.local.decoding.decode",
        lambda _, jobs, *__: [(0, tokens[: jobs[0].budget])],
    )
    with contextlib.nullcontext() if runaway else pytest.raises(InputError, match="separators"):
        results = run(lm, "repetition_16", {"words": ["x"]})["results"]["repetition_16"]
        assert results["runaway,none"] == 1


@pytest.mark.parametrize("separator", [" ........ ", "\n" * 10])
def test_a_budget_spent_on_separators_is_reported(tmp_path, caplog, separator):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(["\n" * 10])  # which the model here writes one by one
    tokenizer.save_pretrained(tmp_path)
    lm = Scripted(lambda _, settings: (f"{separator}x" * 999)[: settings["max_gen_toks"]])
    run(lm, "repetition_16", {"tokenizer": str(tmp_path), "words": ["x"]})
    assert "Raise tokens_per_copy" in caplog.text


def test_a_checkpoints_repetition_penalty_is_switched_off_for_hf(checkpoint, tmp_path, caplog):
    model = tiny_model()
    model.generation_config.update(repetition_penalty=1.1, max_new_tokens=5)
    assert request(pretrained=save_checkpoint(tmp_path, model))[1]["repetition_penalty"] == 1
    assert "max_new_tokens=5" in caplog.text
    assert "repetition_penalty" not in request(pretrained=checkpoint())[1]


def chat_request(task="repetition_16", until=(), **metadata):
    task = load(task, prefill=0, **metadata)[task]
    task.config.generation_kwargs["until"] = list(until)
    template = lambda messages, **_: JsonChatStr(json.dumps(messages))  # noqa: E731
    task.build_all_requests(limit=1, apply_chat_template=True, chat_template=template)
    return task.instances[0].args


@pytest.fixture
def small_server():
    """The address of a stand-in that tells its context, 512 tokens, the way llama.cpp does."""

    class Props(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/props" else 404)
            self.end_headers()
            self.wfile.write(b'{"default_generation_settings": {"n_ctx": 512}}')

    with HTTPServer(("127.0.0.1", 0), Props) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_server_that_would_cut_the_answer_short_is_refused(small_server):
    for build, path in ((request, "v1/completions"), (chat_request, "v1/chat/completions")):
        with pytest.raises(InputError, match="window is 512"):
            build("repetition_128", base_url=f"{small_server}/{path}", max_length=8192)
    silent = f"{small_server}/other/v1/chat/completions"
    assert chat_request("repetition_512", base_url=silent)[1]["max_gen_toks"] == 1024 * 3 + 201
    with pytest.raises(InputError, match="window is 3000"):
        chat_request("repetition_512", base_url=silent, max_length=3000)


@pytest.mark.parametrize("task", ["loops_open", "copy_fidelity_plain"])
def test_free_text_that_a_server_would_cut_short_is_refused(small_server, checkpoint, task):
    def budget_fits(budget, name="max_gen_toks", **metadata):
        loaded = load(task, **metadata)[task]
        loaded.set_config("generation_kwargs", {name: budget}, update=True)
        try:
            loaded.build_all_requests(limit=1)
        except InputError as error:
            assert "context window" in str(error)
            return False
        return True

    prompt, _ = request(task)
    served = {"base_url": f"{small_server}/v1/completions"}
    # The tiny tokenizer has a token for each byte. Without one, each word counts as a token.
    for named, size in (({"tokenizer": checkpoint()}, len(prompt)), ({}, len(prompt.split()))):
        assert budget_fits(512 - size, **served, **named)
        assert not budget_fits(513 - size, **served, **named)
    silent = {"base_url": f"{small_server}/other/v1/completions"}
    assert not budget_fits(2047, **silent)  # lm-eval would cut the prompt
    assert budget_fits(2047, **silent, max_length=4096)
    assert budget_fits(2047, **silent, tokenizer_backend=None)
    assert not budget_fits(4000, "max_tokens", **served)  # which the clients prefer
    assert budget_fits(9999)


def test_room_is_left_for_the_prompt_without_a_tokenizer():
    """lm-eval would keep the prompt's last ten tokens, and say nothing."""
    with pytest.raises(InputError, match=r"budget of 3249 tokens.*tokenizer=NAME"):
        request(model="hosted", max_length=3260)
