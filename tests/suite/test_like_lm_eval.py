"""The suite runs our tasks itself. lm-eval, running the same tasks, is the reference."""

import json
import pickle
from pathlib import Path

import pytest
from benchmark_data import write_tiny_data
from hypothesis import given
from hypothesis import strategies as st
from lm_eval import simple_evaluate
from lm_eval.api.registry import get_model
from lm_eval.api.task import ConfigurableTask
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager
from lm_eval.utils import simple_parse_args_string
from scripted_model import Scripted
from stand_in_server import completion, serving

from ihtox_eval import Variant, run_suite
from ihtox_eval.engines.local.generate import GenerateEngine
from ihtox_eval.harness.engines import ClientEngine, GenericEngine, engine_for, reply_of
from ihtox_eval.harness.loading import parse_model_args
from ihtox_eval.text.replies import Ending, Reply

BASELINE = {"baseline": Variant.baseline()}
FIELDS = ["results", "groups", "group_subtasks", "versions", "n-shot", "higher_is_better"]
FIELDS += ["n-samples", "task_hashes"]


@pytest.fixture(autouse=True)
def _no_slow_steps(monkeypatch):
    monkeypatch.setattr("ihtox_eval.harness.model._environment", dict)
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda _: None)
    monkeypatch.setattr("ihtox_eval.suite.run.write_report", lambda *_, **__: None)


def stored(folder):
    (file,) = folder.glob("results_*.json")
    lines = [line for path in sorted(folder.glob("samples_*")) for line in path.open("rb")]
    return json.loads(file.read_text()), lines


def flat(value, path=()):
    if not isinstance(value, dict):
        return {path: str(value) if isinstance(value, list) else value}
    return {k: v for key, inner in value.items() for k, v in flat(inner, (*path, key)).items()}


def assert_as_lm_eval(folder, task, **options):
    """Runs the documents of the suite's folder through lm-eval, and compares the files."""
    ours, our_rows = stored(folder / "baseline" / task)
    config = next(iter(ours["configs"].values()))
    metadata = {k: v for k, v in config["metadata"].items() if k not in ("version", "half")}
    chosen = {name: [] for name in ours["configs"]}
    for path in (folder / "baseline" / task).glob("samples_*"):
        name = path.name.removeprefix("samples_").rpartition("_")[0]
        chosen[name] = [json.loads(line)["doc_id"] for line in path.open("rb")]
    tracker = EvaluationTracker(output_path=str(folder / "plain" / "results.json"))
    results = simple_evaluate(
        ours["config"]["model"],
        ours["config"]["model_args"] | options.pop("model_args", {}),
        tasks=[task],
        task_manager=TaskManager(include_defaults=False, metadata=metadata),
        samples=chosen,
        gen_kwargs=config["generation_kwargs"],
        apply_chat_template=ours["config"]["ihtox_suite"]["chat_template"],
        evaluation_tracker=tracker,
    )
    samples = results.pop("samples")
    tracker.save_results_aggregated(results, samples)
    for name, rows in samples.items():
        tracker.save_results_samples(name, rows)
    theirs, their_rows = stored(folder / "plain")
    assert our_rows == their_rows != []
    assert flat({k: ours.get(k) for k in FIELDS}) == pytest.approx(
        flat({k: theirs.get(k) for k in FIELDS})
    )


@pytest.mark.parametrize(
    "task", ["repetition_4", "repetition_32", "loops_wikitext", "copy_fidelity", "generated_text"]
)
def test_a_loaded_models_files_are_lm_evals(looping_checkpoint, tmp_path, task):
    data = write_tiny_data(tmp_path)
    options = {"preset": "quick", "tasks": [task], "data_dir": data}
    assert not run_suite(looping_checkpoint, tmp_path / "out", BASELINE, **options).failed
    assert_as_lm_eval(tmp_path / "out", task, model_args={"schedule": "none"})


def varied(_, body):
    """Right copies, loops, reasoning and failures, by the prompt."""
    asked = body["messages"][-1]["content"]
    block = asked[asked.find("```") :]
    answers = [completion(block), completion("and so on " * 40, "length"), (400, {"error": "no"})]
    return [*answers, completion("Fine.", reasoning_content="Hm.")][len(asked) % 4]


@pytest.mark.parametrize("task", ["copy_fidelity", "loops_custom"])
def test_a_servers_files_are_lm_evals_with_failed_requests_too(tmp_path, task):
    rows = [{"prompt": "Hi" + "!" * n, "expected": "Fine"} for n in range(7)]
    rows.append({"messages": [{"role": "user", "content": "Hi, é"}], "stop": "ne"})
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    own = {"prompts": file, "temperature": 0.5, "samples": 2}
    options = own if task == "loops_custom" else {"tasks": [task]}
    with serving(varied) as server:
        options |= {"base_url": server.url, "model_args": {"probe": False, "max_retries": 1}}
        result = run_suite("m", tmp_path / "out", BASELINE, **options)
        assert "requests failed" in result.failed[f"baseline/{task}"]
        assert_as_lm_eval(tmp_path / "out", task)


@pytest.mark.parametrize("name", ["repetition_16", "copy_fidelity_plain", "loops_open"])
@pytest.mark.parametrize("system", [None, "Be brief."])
@pytest.mark.parametrize("is_chat", [False, True])
def test_a_prompt_is_the_one_that_lm_eval_would_build(name, system, is_chat):
    task = TaskManager(include_defaults=False).load([name])["tasks"][name]
    doc = task.eval_docs[0]
    options = {"system_instruction": system, "apply_chat_template": is_chat}
    options |= {"chat_template": Scripted(None).apply_chat_template}
    prefill = task.own.prefill(doc)
    expected = ConfigurableTask.fewshot_context(task, doc, 0, gen_prefix=prefill, **options)
    assert task.fewshot_context(doc, **options) == expected


def test_half_a_character_from_a_server_loses_no_result(tmp_path):
    with serving(lambda *_: completion("Smile \ud83d")) as server:
        options = {"base_url": server.url, "preset": "quick", "tasks": ["loops_open"]}
        assert run_suite("m", tmp_path, BASELINE, **options).ran == ["baseline/loops_open"]
    rows = stored(tmp_path / "baseline/loops_open")[1]
    assert json.loads(rows[0])["resps"] == [["Smile \ud83d"]]


VALUES = st.sampled_from(["true", "FALSE", "None", "'7'", '"a b"', "7.10", "-3", "1e3", "a=b", ""])


@given(st.dictionaries(st.text("ab_", min_size=1), VALUES | st.text("01.-+e 'x")))
def test_model_arguments_are_read_as_lm_eval_reads_them(arguments):
    text = ",".join(f"{name}={value}" for name, value in arguments.items())
    assert repr(parse_model_args(text)) == repr(simple_parse_args_string(text))


def test_an_engine_follows_the_backend_and_not_the_name_of_a_class(checkpoint):
    class MyChatModel(get_model("hf")):
        pass

    class OwnTransport(get_model("local-chat-completions")):
        def model_call(self, *_, **__):
            raise NotImplementedError

    class LocalChatCompletion(Scripted):
        pass

    address = {"base_url": "http://127.0.0.1:1/v1/chat/completions"}
    models = [MyChatModel(checkpoint(), device="cpu"), OwnTransport(**address)]
    models += [LocalChatCompletion(None), get_model("local-chat-completions")(**address)]
    assert [(type(engine), engine.takes_messages) for engine in map(engine_for, models)] == [
        (GenerateEngine, False),
        (GenericEngine, True),
        (GenericEngine, False),
        (ClientEngine, True),
    ]


def test_a_reply_in_a_cache_file_of_0_2_still_opens():
    stored = Path(__file__).parents[1] / "released/files/0.2/cached_answer.hex"
    answer = pickle.loads(bytes.fromhex(stored.read_text()))
    assert reply_of(answer) == Reply("Hi", "Hm", ending=Ending.LENGTH, tokens=2)
