"""Each kind of file that a release stored opens whole."""

import csv
import json
from pathlib import Path

import pytest
import torch
from harness import PROMPTS, generate
from tiny import byte_tokenizer, tiny_model

from ihtox_eval import descaled, scan
from ihtox_eval.heads.headfile import HeadFile
from ihtox_eval.heads.tracing.tracefile import TraceFile
from ihtox_eval.logs.prompt_files import read_prompts
from ihtox_eval.model_wrappers.descaled import DescaledLM
from ihtox_eval.render.report import write_report
from ihtox_eval.results.gate import gate
from ihtox_eval.suite.variants import read_variants
from ihtox_eval.text.frequencies import read_counts
from ihtox_eval.text.wordlists import read_word_list

FILES = Path(__file__).with_name("files")
SUITE = FILES / "suite"
FILES_0_2 = FILES / "0.2"
WORDS = ["the", ",", '"', "café", "null", "word", "total", "42", "#", "zebra"]
each_settings_file = pytest.mark.parametrize("name", ["settings", "settings_auto_heads"])


def raw(path):
    return json.loads(path.read_text("utf-8"))


def leaves(value, path=""):
    """Each value at any depth, by its path."""
    if not isinstance(value, dict | list):
        return {path: value}
    if not value:
        return {path: "empty"}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in leaves(item, f"{path}/{key}").items()}


def assert_holds(found, stored):
    """`found` may have more keys than `stored`."""
    found = leaves(found)
    assert {path: found.get(path, "lost") for path in stored} == pytest.approx(stored)


def results(variant, task):
    (path,) = (SUITE / variant / task).glob("results_*.json")
    return raw(path)


def figure(variant, task, metric):
    return results(variant, task)["results"][task][f"{metric},none"]


def test_a_head_file_opens_whole_and_gives_the_model_its_heads(checkpoint):
    path = FILES / "heads.json"
    assert_holds(HeadFile.read(path).model_dump(mode="json"), leaves(raw(path)))
    ranked = sorted(raw(path)["heads"], key=lambda scores: -scores["importance"])
    lm = DescaledLM(checkpoint(), heads=str(path), top_percent=25)
    assert lm.get_model_info()["ihtox"]["heads"] == [
        f"L{scores['layer']}H{scores['head']}" for scores in ranked[:3]
    ]


def test_a_trace_opens_whole():
    path = FILES / "trace.json"
    stored = {key: value for key, value in leaves(raw(path)).items() if "/interval" not in key}
    assert_holds(TraceFile.read(path).model_dump(mode="json"), stored)


@each_settings_file
def test_a_settings_file_is_a_variant(name):
    path = FILES / f"{name}.json"
    assert_holds(read_variants([str(path)])[name].model_dump(), leaves(raw(path)["variant"]))


@each_settings_file
def test_a_settings_file_acts_as_its_arguments_in_the_model_and_in_descaled(
    name, looping_checkpoint
):
    path = FILES / f"{name}.json"
    stored, prompts = raw(path)["variant"], PROMPTS[1:2]
    lm = DescaledLM(looping_checkpoint, settings=str(path))
    assert_holds(lm.get_model_info()["ihtox"]["variant"], leaves(stored))
    (text,) = generate(lm, prompts, max_gen_toks=120)
    assert generate(DescaledLM(looping_checkpoint, **stored), prompts, max_gen_toks=120) == [text]
    assert DescaledLM(looping_checkpoint, settings=str(path), trigger=3).variant.trigger == 3

    def continuation():
        ids = torch.tensor([lm.tok_encode(prompts[0])])
        return lm.tok_decode(lm.model.generate(ids, max_new_tokens=120)[0, ids.shape[1] :].tolist())

    with descaled(lm.model, lm.tokenizer, path) as variant:
        assert_holds(variant.model_dump(), leaves(stored))
        assert continuation() == text
    assert continuation() != text


def test_results_record_what_they_did():
    stored = results("loop", "loops_open")["config"]["ihtox"]
    lm = DescaledLM(tiny_model(), tokenizer=byte_tokenizer(), **stored["variant"])
    generate(lm, PROMPTS[:1], max_gen_toks=2)
    record = lm.get_model_info()["ihtox"]
    assert record.keys() >= stored.keys()
    assert_holds(record["decoding"], leaves(stored["decoding"]))
    (counts,) = record["gated"].values()
    assert counts.keys() >= stored["gated"]["loops_open"].keys()


def test_the_report_on_a_suite_folder_has_every_stored_figure(tmp_path):
    board = write_report([SUITE], tmp_path).to_dict()
    cells = {
        (row["variant"], cell["task"], cell["metric"]): cell
        for row in board["rows"]
        for cell in row["results"]
    }
    metrics = {
        "repetition_4": ["control", "exact", "under", "over", "runaway", "derailed", "count"],
        "loops_open": ["loop_rate", "near_repeat_rate", "seq_rep_4", "wasted_share", "length"],
        "wikitext": ["word_perplexity"],
    }
    steps = [folder.parts[-2:] for folder in SUITE.glob("*/*")]
    assert len(steps) == 8  # the penalty has no perplexity
    for variant, task in steps:
        for metric in metrics[task]:
            column = "repetition" if task == "repetition_4" and metric != "count" else task
            cell, value = cells[variant, column, metric], figure(variant, task, metric)
            size = results(variant, task)["results"][task]["sample_len"]
            assert (cell["value"], cell["documents"]) == (pytest.approx(value), size)
            before = figure("baseline", task, metric)
            change = value / before - 1 if task == "wikitext" else value - before
            assert cell["change"] == (None if variant == "baseline" else pytest.approx(change))
    for row in board["rows"]:
        stored = results(row["variant"], "loops_open")["config"]["ihtox"]["variant"]
        assert_holds(row["settings"], leaves(stored))
    with (tmp_path / "leaderboard.csv").open(encoding="utf-8", newline="") as file:
        columns = set(next(csv.reader(file)))
    fields = "rank model variant task metric higher_is_better documents value low high comparable"
    fields += " same_settings change change_low change_high relative p_value method gated_share"
    assert columns >= set(fields.split())


def test_the_gate_pairs_the_variants_of_a_suite_folder(ihtox):
    output = ihtox("gate", SUITE / "baseline", SUITE / "loop", "--json")[1]
    checks = {(check["task"], check["metric"]): check for check in json.loads(output)["checks"]}
    assert checks.keys() == {
        ("repetition_4", "control"),
        ("loops_open", "loop_rate"),
        ("wikitext", "word_perplexity"),
    }
    for key, check in checks.items():
        stored = figure("baseline", *key), figure("loop", *key)
        assert (check["baseline"], check["candidate"]) == pytest.approx(stored)
        assert check["method"] != "unpaired"
    same = [SUITE / variant / "loops_open" for variant in ("baseline", "dry")]
    assert (ihtox("gate", *same)[0], ihtox("gate", *same, "--strict")[0]) == (0, 3)
    assert ihtox("gate", SUITE / "baseline", SUITE / "dry")[0] == 0  # it cannot change wikitext


def test_every_line_of_a_gate_policy_acts():
    result = gate(SUITE / "baseline", SUITE / "loop", FILES / "policy.toml")
    checks = {(check.task, check.metric): check for check in result.checks}
    assert {key: check.tolerance for key, check in checks.items()} == {
        ("loops_open", "loop_rate"): 0.25,
        ("loops_open", "wasted_share"): 0.05,
        ("loops_open", "near_repeat_rate"): 0.05,
        ("wikitext", "word_perplexity"): 0.1,
    }
    assert "ceiling of 30" in checks["wikitext", "word_perplexity"].reason
    assert "floor of 0.5" in checks["loops_open", "near_repeat_rate"].reason
    assert (result.verdict, result.exit_status) == ("regression", 1)


def test_stored_samples_can_be_scanned():
    (path,) = SUITE.glob("baseline/loops_open/samples_*")
    assert scan(path).total == len(path.read_bytes().splitlines()) == 8


def test_word_lists_open_whole():
    lists = [read_word_list(FILES / "words" / name) for name in ("common.txt", "rare.txt")]
    assert lists == [WORDS[:5], WORDS[5:]]


def test_a_table_of_counts_opens_whole():
    assert read_counts(FILES / "words/counts.tsv") == {w: 10 - i for i, w in enumerate(WORDS)}


def test_the_report_on_a_suite_folder_of_0_2_has_its_figures_and_settings(tmp_path):
    folder = FILES_0_2 / "suite"
    board = write_report([folder], tmp_path).to_dict()
    assert {row["variant"] for row in board["rows"]} == {"baseline", "guard"}
    for row in board["rows"]:
        (path,) = folder.glob(f"{row['variant']}/loops_custom/results_*.json")
        stored = raw(path)["results"]["loops_custom"]
        cells = {cell["metric"]: cell["value"] for cell in row["results"]}
        assert cells.keys() >= {"usable", "stuck_rate", "cut_off_rate", "tokens", "loop_rate"}
        assert cells == pytest.approx({metric: stored[f"{metric},none"] for metric in cells})
        assert_holds(row["settings"], leaves(raw(path)["config"]["ihtox"]["variant"]))


def test_a_suite_folder_of_0_2_is_gated_and_scanned():
    folder = FILES_0_2 / "suite"
    result = gate(folder / "baseline", folder / "guard")
    assert {(check.task, check.metric) for check in result.checks} == {("loops_custom", "usable")}
    (path,) = folder.glob("baseline/loops_custom/samples_*")
    assert scan(path).total == 4


def test_a_settings_file_with_the_guard_opens_whole():
    path = FILES_0_2 / "settings_guard.json"
    (variant,) = read_variants([str(path)]).values()
    assert_holds(variant.model_dump(), leaves(raw(path)["variant"]))


def test_prompts_files_of_0_2_keep_their_prompts_and_checks():
    def read(name):
        prompts = [prompt for _, prompt, _ in read_prompts(FILES_0_2 / name)]
        return [p.model_dump(mode="json", by_alias=True, exclude_defaults=True) for p in prompts]

    (samples,) = FILES_0_2.glob("suite/baseline/loops_custom/samples_*")
    rows = [
        json.loads(json.loads(line)["doc"]["row"]) for line in samples.read_bytes().splitlines()
    ]
    assert read("prompts.jsonl") == rows
    assert read("prompts.csv") == [rows[0], {"prompt": "List birds, one a line.", "min_items": 20}]
