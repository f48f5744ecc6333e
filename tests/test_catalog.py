"""The catalogue against the tasks' own files, and the flat API against its modules."""

import subprocess
import sys

from lm_eval.tasks import TaskManager

import ihtox_eval
from ihtox_eval.catalog import METRICS, TASKS
from ihtox_eval.results.runs.repetition import group_and_count
from ihtox_eval.suite.presets import choose_units


def test_every_task_and_metric_is_listed_with_the_direction_that_it_declares():
    index = TaskManager(include_defaults=False).task_index
    declared = {name: entry.cfg.get("metric_list") for name, entry in index.items() if entry.cfg}
    assert {group_and_count(name)[0] for name in declared} == TASKS.keys() - {
        "wikitext",
        "arc_challenge",
        "mmlu_pro",
    }
    assert {group_and_count(unit.name)[0] for unit in choose_units("full")} <= TASKS.keys()
    tasks = {name: metrics for name, metrics in declared.items() if metrics}
    assert len(tasks) == 43
    for name, metrics in tasks.items():
        assert metrics[0]["metric"] == TASKS[group_and_count(name)[0]].metric
        for metric in metrics:
            assert METRICS[metric["metric"]].higher_is_better == metric["higher_is_better"]


def test_every_public_name_is_documented_and_has_its_own_name():
    found = [getattr(ihtox_eval, name) for name in ihtox_eval.__all__]
    assert [value.__name__ for value in found if value.__doc__] == ihtox_eval.__all__


def test_only_what_runs_a_model_imports_torch():
    code = "from ihtox_eval import analyze, gate, read_variants, scan, watch, write_report\n"
    code += "import sys; print({'torch', 'lm_eval', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
