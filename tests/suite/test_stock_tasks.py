"""lm-eval's own ARC, WikiText and MMLU-Pro tasks on our model, and on the real data."""

import contextlib
from pathlib import Path
from unittest.mock import Mock

import lm_eval.tasks
import pytest
from benchmark_data import real_data, write_tiny_data
from lm_eval.api.registry import get_model

from ihtox_eval.suite.backend import Backend
from ihtox_eval.suite.presets import choose_units
from ihtox_eval.suite.units import LoadedUnit


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    """Run from inside a data folder, `datasets` would take the tiny and real copies for one."""
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.mark.parametrize("data", ["tiny", "real"])
def test_descaling_changes_arc_and_wikitext_while_none_equals_hf(data, checkpoint, tmp_path):
    folders = [Path(lm_eval.tasks.__file__).with_name(name) for name in ("arc", "wikitext")]
    manager = lm_eval.tasks.TaskManager(include_defaults=False, include_path=folders)
    with contextlib.chdir(real_data() if data == "real" else write_tiny_data(tmp_path)):
        tasks = manager.load(["arc_challenge", "wikitext"])

    def figures(backend, **settings):
        lm = get_model(backend)(pretrained=checkpoint(), device="cpu", max_length=1024, **settings)
        run = lm_eval.evaluate(lm, tasks, limit=1 if data == "real" else 2)
        choices = [r[0][0] for row in run["samples"]["arc_challenge"] for r in row["resps"]]
        return [*choices, run["results"]["wikitext"]["bits_per_byte,none"]]

    stock = figures("hf")
    assert figures("ihtox-descaled", schedule=None) == pytest.approx(stock, rel=1e-6)
    descaled = figures("ihtox-descaled", heads="L0H1+L1H2")
    assert all(a != pytest.approx(b, rel=1e-5) for a, b in zip(descaled, stock, strict=True))


def test_the_standard_preset_takes_the_real_benchmarks_whole_but_for_mmlu_pro(checkpoint):
    backend, sizes = Backend("hf", checkpoint(), {}), {}
    for unit in choose_units("standard", ["arc_challenge", "wikitext", "mmlu_pro"]):
        tasks = LoadedUnit(unit, backend, 0, real_data()).tasks.tasks
        sizes |= {name: len({r.doc_id for r in task.instances}) for name, task in tasks.items()}
    assert (sizes.pop("arc_challenge"), sizes.pop("wikitext")) == (1172, 62)
    assert (len(sizes), sum(sizes.values())) == (14, 280)
    assert sizes["mmlu_pro_math"] == pytest.approx(280 * 1351 / 12032, abs=1)


@pytest.mark.parametrize(("batch_size", "timed"), [(8, 8), (32, 14)])
def test_a_groups_pace_is_timed_on_a_whole_batch(
    batch_size, timed, checkpoint, tmp_path, monkeypatch
):
    """One subject has one question here, and a row alone takes many times as long a token."""
    backend = Backend("hf", checkpoint(), {"batch_size": batch_size})
    (unit,) = choose_units("quick", ["mmlu_pro"])
    loaded = LoadedUnit(unit, backend, 0, write_tiny_data(tmp_path))
    generate = Mock(wraps=backend.engine.generate)
    monkeypatch.setattr(backend.engine, "generate", generate)
    loaded.seconds_for_work()
    assert {len(call.args[0]) for call in generate.call_args_list} == {timed}
