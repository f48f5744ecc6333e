"""lm-eval finds our model and tasks with no flag, and other programs pay nothing for it."""

import os
import subprocess
import sys
import types
from importlib.metadata import requires
from pathlib import Path

import lm_eval.tasks
import pytest
from lm_eval.tasks import TaskManager
from lm_eval.tasks._index import TaskIndex

from ihtox_eval.harness import registration
from ihtox_eval.patching import replaced

LOOK = """
from lm_eval.api.registry import model_registry
import lm_eval.models
from lm_eval.tasks import TaskManager
tasks = TaskManager(include_defaults=False).all_tasks
print("hf" in model_registry, "ihtox-descaled" in model_registry, "repetition_512" in tasks)
"""


def python(code, folder, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=folder, env=os.environ | environment, text=True)


def test_the_hook_registers_from_any_folder(tmp_path):
    assert python(LOOK, tmp_path).split() == ["True"] * 3


def test_the_hook_can_be_switched_off_and_register_called_instead(tmp_path):
    code = f"{LOOK}\nimport ihtox_eval\nihtox_eval.register()\nihtox_eval.register()\n{LOOK}"
    found = python(code, tmp_path, IHTOX_NO_AUTOREGISTER="1").split()
    assert found == ["True", "False", "False", "True", "True", "True"]


def test_the_hook_imports_nothing_heavy(tmp_path):
    modules = python("import sys; print(*sys.modules)", tmp_path).split()
    assert "ihtox_eval.harness.registration" in modules
    assert not {"lm_eval", "torch", "pydantic", "logging"} & set(modules)


def test_stock_tasks_are_indexed_only_once_one_is_needed(monkeypatch):
    stock, files, read = Path(lm_eval.tasks.__file__).parent, TaskIndex._iter_yaml_files, []

    def fewer(root):
        read.append(root)
        return files(root / "arc" if root == stock else root)

    monkeypatch.setattr(TaskIndex, "_iter_yaml_files", fewer)
    manager = TaskManager()
    assert manager.match_tasks(["repetition_4"]) == ["repetition_4"]
    assert "loops_open" in manager.load("loops_open")["tasks"] and stock not in read
    for use in (
        lambda m: "arc_easy" in m.all_subtasks,
        lambda m: m.match_tasks(["arc_eas*", "loops_open"]) == ["arc_easy", "loops_open"],
        lambda m: m.task_index["arc_easy"].yaml_path.is_relative_to(stock),
        lambda m: {"ai2_arc", "loops_open"} < set(m.task_index),
    ):
        read.clear()
        assert use(manager := TaskManager()) and use(manager) and read.count(stock) == 1
        assert type(manager.task_index) is dict


def test_a_users_include_path_is_kept_and_wins(tmp_path):
    (tmp_path / "mine.yaml").write_text("task: repetition_2\n")
    index = TaskManager(include_path=str(tmp_path), include_defaults=False).task_index
    assert index["repetition_2"].yaml_path == tmp_path / "mine.yaml"
    assert "repetition_4" in index


def test_on_another_lm_eval_the_hook_stands_down_and_says_so(tmp_path):
    code = f"import ihtox_eval.harness.registration as r; r.LM_EVAL_VERSION = '0.0.1'\n{LOOK}"
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout.split() == ["True", "False", "False"]
    assert run.stderr.count("pip install lm-eval==0.0.1") == 1


def test_the_hook_is_for_the_version_that_is_declared():
    assert f"lm-eval=={registration.LM_EVAL_VERSION}" in requires("ihtox-eval")


def test_a_new_keyword_of_the_task_manager_is_passed_on():
    class Manager:
        def __init__(self, include_path=None, include_defaults=True, new=None):
            self.new = new

        match_tasks = None

    registration._add_tasks(types.SimpleNamespace(TaskManager=Manager))
    assert Manager(include_defaults=False, new=7).new == 7


def test_a_patch_whose_target_is_missing_fails():
    with (
        pytest.raises(AttributeError, match="no 'gone'"),
        replaced(types.SimpleNamespace(), "gone", 1),
    ):
        pass
