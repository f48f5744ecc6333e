"""Folders that lm-eval itself wrote, with its random `dummy` model."""

import json

import pytest
from hard_replies import packed_lists

from ihtox_eval.render.report import write_report
from ihtox_eval.results.gate import gate
from ihtox_eval.results.runs import load_run
from ihtox_eval.results.stats.measures import Measure

CHOICE = {
    "output_type": "multiple_choice",
    "doc_to_choice": ["no", "yes"],
    "doc_to_target": "label",
    "metric_list": [{"metric": name} for name in ("acc", "f1", "mcc")],
}
TASKS = {
    "choice": CHOICE,
    "short_choice": CHOICE | {"test_split": "validation"},
    "last_word": {"output_type": "loglikelihood", "doc_to_target": " {{answer}}"},
    "rolling": {"output_type": "loglikelihood_rolling", "doc_to_target": "{{text}}"},
    "filtered": {
        "output_type": "generate_until",
        "doc_to_target": "{{answer}}",
        "generation_kwargs": {"until": ["."]},
        "filter_list": [
            {"name": "whole", "filter": [{"function": "take_first"}]},
            {
                "name": "letter",
                "filter": [{"function": "regex", "regex_pattern": "o"}, {"function": "take_first"}],
            },
        ],
    },
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    import datasets
    from lm_eval import simple_evaluate
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.loggers import EvaluationTracker
    from lm_eval.tasks import TaskManager

    docs = [
        {"text": "word " * i, "label": i % 2, "answer": ["lol", "o", "o"][i % 3]}
        for i in range(1, 31)
    ]
    splits = {"test": docs, "validation": docs[:7]}
    root = tmp_path_factory.mktemp("lm-eval")
    for name, config in TASKS.items():
        shared = {"task": name, "test_split": "test", "doc_to_text": "{{text}}"}
        (root / f"{name}.yaml").write_text(json.dumps(shared | config))
    group = {
        "group": "both",
        "task": ["choice", "short_choice"],
        "aggregate_metric_list": [{"metric": "acc", "weight_by_size": False}],
    }
    (root / "both.yaml").write_text(json.dumps(group))

    def download(task, *_):
        task.dataset = {name: datasets.Dataset.from_list(rows) for name, rows in splits.items()}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ConfigurableTask, "download", download)
        patch.setattr("lm_eval.models.dummy.DummyLM.tokenizer", None)  # it would go to the hub
        patch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)  # takes seconds
        for seed in (1, 2):
            tracker = EvaluationTracker(output_path=str(root / str(seed)))
            results = simple_evaluate(
                "dummy",
                tasks=["both", "last_word", "rolling", "filtered"],
                task_manager=TaskManager(include_path=str(root), include_defaults=False),
                evaluation_tracker=tracker,
                random_seed=seed,
                bootstrap_iters=0,
            )
            samples = results.pop("samples")
            tracker.save_results_aggregated(results, samples)
            for name, rows in samples.items():
                tracker.save_results_samples(name, rows)
    return root / "1", root / "2"


def test_every_figure_is_recomputed_from_the_samples(folders):
    sizes = {}
    for entry in load_run(folders[0]).entries.values():
        for metric in entry.metrics.values():
            measure = Measure.of(entry, metric)
            assert measure.interval[0] <= metric.value <= measure.interval[1]
            sizes[entry.name, metric.label] = len(measure.series.documents)
    assert sizes["both", "acc"] == 37
    assert sizes["filtered", "exact_match,whole"] == sizes["filtered", "exact_match,letter"] == 30
    assert {metric for _, metric in sizes} >= {"f1", "mcc", "perplexity", "bits_per_byte"}


def test_the_gate_pairs_each_primary_metric(folders):
    result = gate(*folders)
    assert {(c.task, c.metric, c.change.method) for c in result.checks} == {
        ("both", "acc", "paired t"),
        ("last_word", "perplexity", "paired t"),
        ("rolling", "word_perplexity", "paired t"),
        ("filtered", "exact_match,whole", "exact"),
    }
    assert (result.verdict, result.warnings) == ("inconclusive", [])


def test_the_report_shows_both_runs_and_their_choices(folders, tmp_path):
    board = write_report(folders, tmp_path)
    assert sorted(row.variant for row in board.rows) == ["baseline (1)", "baseline (2)"]
    page = str(packed_lists(tmp_path / "index.html"))
    assert "log-likelihood of" in page
    assert "yes  (target)" in page
    assert " nan " not in page
