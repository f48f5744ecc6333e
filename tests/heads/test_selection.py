"""Head files, the cache behind heads=auto, the random control, and `ihtox heads`."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import ours
from matplotlib.image import imread
from tiny import byte_tokenizer, tiny_model

from ihtox_eval.errors import InputError
from ihtox_eval.heads import selection
from ihtox_eval.heads.headfile import DetectionOptions, HeadFile
from ihtox_eval.heads.selection import detect_once, random_control, select_heads
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.remedies.descaling import Head

STORED = Path(__file__).parents[1] / "released/files/heads.json"
TOKENIZER = byte_tokenizer()


@pytest.fixture
def detections(monkeypatch, tmp_path):
    """An empty cache, and the list of detections that really run."""
    monkeypatch.setenv("IHTOX_CACHE_DIR", str(tmp_path / "cache"))
    calls, detect = [], selection.detect

    def noted(*arguments):
        calls.append(arguments)
        time.sleep(0.05)  # lets a second caller arrive
        return detect(*arguments)

    monkeypatch.setattr(selection, "detect", noted)
    return calls


def select(heads, model=None, top_percent=25):
    return select_heads(Anatomy(model or tiny_model()), TOKENIZER, str(heads), top_percent)


def test_the_command_writes_a_file_that_the_model_accepts(ihtox, checkpoint, tmp_path):
    path = tmp_path / "out" / "heads.json"
    status, out, _ = ihtox("heads", checkpoint(), "-o", path, "--top-percent", 25, "--json")
    assert status == 0
    selected = json.loads(out)["selected"]
    by_importance = sorted(json.loads(path.read_text())["heads"], key=lambda h: -h["importance"])
    assert selected == [f"L{h['layer']}H{h['head']}" for h in by_importance[:3]]
    for heads in (str(path), "auto"):
        assert (
            ours(checkpoint(), heads=heads, top_percent=25).engine.describe()["heads"] == selected
        )
    assert imread(path.with_suffix(".png")).std() > 0.1
    assert selected[0] in ihtox("heads", checkpoint(), "-o", path, "--top-percent", 25)[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "fast"], "'shortlist' or 'exact'"),
        (["--trials", "1"], "trials=1"),
        (["--length", "999"], "999 distinct ordinary tokens"),
        (["--model-args", "dtype=float99"], "Cannot load"),
        (["--model-args", "float32"], "name=value"),
        (["-o", "heads.png"], "can't be the head file"),
    ],
)
def test_the_command_refuses_bad_input(ihtox, checkpoint, tmp_path, options, message):
    status, out, err = ihtox("heads", checkpoint(), "-o", tmp_path / "heads.json", *options)
    assert (status, out) == (2, "")
    assert message in err


def test_a_file_for_another_shape_is_refused():
    with pytest.raises(InputError, match=r"3 layers of 4 heads.*2 layers of 4 heads"):
        select(STORED, tiny_model(num_hidden_layers=2))


def test_a_file_for_other_weights_gets_a_warning(caplog, tmp_path):
    model = tiny_model()
    detect_once(Anatomy(model), TOKENIZER, DetectionOptions()).write(
        path := tmp_path / "heads.json"
    )
    heads = select(path, model, top_percent=2)
    assert "other weights" not in caplog.text
    model.model.layers[2].mlp.up_proj.weight.data[3, 5] += 0.1
    assert select(path, model, top_percent=2) == heads
    assert "other weights" in caplog.text
    assert "ranked on estimates" not in caplog.text
    select(path, model, top_percent=100)
    assert "ranked on estimates" in caplog.text


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:300], "not a head file.*JSON"),
        (lambda _: "[]", "not a head file"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "format 2"),
        (lambda text: text.replace('"layer": 0', '"layer": 1', 1), "each of the 3 x 4 heads once"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, message):
    (path := tmp_path / "heads.json").write_text(damage(STORED.read_text()))
    with pytest.raises(InputError, match=message):
        select(path)


def test_a_file_saved_on_windows_is_the_same(tmp_path):
    (path := tmp_path / "heads.json").write_text(STORED.read_text(), "utf-16", newline="\r\n")
    assert HeadFile.read(path) == HeadFile.read(STORED)


def test_auto_detects_once_for_each_model_and_setting(detections):
    assert select("auto") == select("auto")
    assert len(detections) == 1
    select("auto", top_percent=50)
    select("auto", tiny_model(seed=1))
    select("auto", tiny_model(rms_norm_eps=0.1))
    assert len(detections) == 4


def test_of_two_callers_at_once_one_detects(detections):
    models = [tiny_model(), tiny_model()]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda model: select("auto", model), models)
    assert first == second
    assert len(detections) == 1


def test_a_damaged_or_unusable_cache_costs_only_time(detections, tmp_path, monkeypatch):
    heads = select("auto")
    [entry] = tmp_path.glob("cache/heads/*.json")
    entry.write_text("{")
    assert select("auto") == heads
    monkeypatch.setenv("IHTOX_CACHE_DIR", str(entry))  # a file, not a folder
    assert select("auto") == heads
    assert len(detections) == 3


def test_the_fingerprint_survives_an_upcast():
    model = tiny_model().bfloat16()
    before = Anatomy(model).fingerprint
    assert Anatomy(model.float()).fingerprint == before
    model.lm_head.weight.data[3, 3] *= 1 + 1e-6
    assert Anatomy(model).fingerprint != before


def test_the_control_has_other_heads_from_the_same_layers():
    induction, control = select("auto"), select("random")
    assert control == select("random")
    assert not set(induction) & set(control)
    assert len(set(control)) == 3
    assert Counter(head.layer for head in control) == Counter(head.layer for head in induction)
    crowded = [Head(2, 0), Head(2, 1), Head(2, 2)]
    assert sorted(head.layer for head in random_control(crowded, [4, 4, 4])) == [1, 1, 2]
    with pytest.raises(InputError, match="needs 3 other heads"):
        random_control([Head(0, 0), Head(0, 1), Head(0, 2)], [4])


def test_a_file_made_under_another_template_gets_a_warning(ihtox, checkpoint, tmp_path, caplog):
    path = tmp_path / "heads.json"
    assert ihtox("heads", checkpoint(), "-o", path)[0] == 0
    tokenizer, anatomy = byte_tokenizer(), Anatomy(tiny_model())
    heads = select_heads(anatomy, tokenizer, str(path), 2)
    assert "was made" not in caplog.text
    tokenizer.chat_template += " "
    assert select_heads(anatomy, tokenizer, str(path), 2) == heads
    assert "under another chat template" in caplog.text and "start token" not in caplog.text
    tokenizer.bos_token = "a"
    select_heads(anatomy, tokenizer, str(path), 2)
    assert "start token None, not 'a', and with another vocabulary" in caplog.text
