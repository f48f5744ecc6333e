"""--cache_requests must not bring back another run's prompts or budgets."""

import pytest
from benchmark_data import write_tiny_data
from lm_eval.tasks import TaskManager
from scripted_model import Scripted, run_task

import ihtox_eval

TASKS = ["copy_fidelity_plain", "copy_fidelity_repeating", "generated_text"]
TASKS += ["loops_open", "loops_open_tune", "loops_wikitext", "loops_wikitext_tune"]
TASKS += ["humaneval_plus_evalplus"]


@pytest.fixture(autouse=True)
def _private_request_cache(monkeypatch, tmp_path):
    ihtox_eval.register()
    monkeypatch.setattr("lm_eval.caching.cache.PATH", str(tmp_path / "requests"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_tiny_data(tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize("name", TASKS)
def test_a_new_budget_is_used(name, data):
    manager = TaskManager(
        include_defaults=False, metadata={"data_dir": str(data), "pretrained": "never loaded"}
    )
    task = manager.load([name])["tasks"][name]
    for budget in (5, 9):
        task.set_config("generation_kwargs", {"max_gen_toks": budget}, update=True)
        task.build_all_requests(limit=1, cache_requests=True)
        assert [request.args[1]["max_gen_toks"] for request in task.instances] == [budget]


def test_a_new_seed_is_used():
    copier = Scripted(lambda doc: f"\n{doc['answer']}\n```")
    for seed in (0, 1):
        metadata = {"seed": seed, "documents": 4}
        run = run_task(copier, "copy_fidelity", metadata, cache_requests=True)
        assert run["results"]["copy_fidelity"]["exact_match,none"] == 1
