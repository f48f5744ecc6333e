"""Choosing the field: by --field, or by name where only one can be meant."""

import json

import pytest
from scanner.written import FINE, LOOP, chat, jsonl, said

RUN = {
    "runs": [
        {"model": "a", "said": {"words": LOOP}},
        {"model": "b", "said": {"words": FINE}},
        {"model": "b", "error": "timeout"},
        {"model": "b"},
    ]
}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("field", ["runs.*.said.words", "runs[*].said.words", "$.runs[].said.w*"])
def test_each_item_under_a_wildcard_has_its_own_outcome_and_group(save, report, field, indent):
    path, options = save(json.dumps(RUN, indent=indent)), ("--field", field, "--group-by", "model")
    *counts, groups = report(path, "total stuck failed missing groups", *options)
    assert counts == [2, 1, 1, 1]
    assert [(*g["values"], g["total"], g["stuck"], g["failed"]) for g in groups] == [
        ("a", 1, 1, 0),
        ("b", 1, 0, 1),
    ]


@pytest.mark.parametrize(
    ("record", "field"),
    [
        ({"q1": {"said": LOOP}, "q2": {"said": FINE}, "version": 1}, "*.said"),
        ({"try_1": LOOP, "try_2": FINE, "question": LOOP}, "try_*"),
        ({"log": [said("user", LOOP), said("ai", LOOP), said("ai", FINE)]}, "log.*.content"),
        ({"log": [[FINE, LOOP], [LOOP, FINE]]}, "log.*.-1"),
    ],
)
def test_wildcards(save, report, record, field):
    assert report(save(jsonl(record)), "total stuck", "--field", field) == (2, 1)


def test_a_path_keeps_the_ending_and_the_tokens_around_it(save, report):
    path = save(jsonl(chat(LOOP, "stop", 5), chat("?" * 128, "length", 5), chat(FINE, "length", 5)))
    options = "--field", "choices.0.message.content"
    assert report(path, "stuck cut_off stuck_waste_unit", *options) == (1, 1, "tokens")


@pytest.mark.parametrize(
    "record",
    [
        {"output": "the sum", "answer": LOOP},
        {"Output": "the sum", "Answer": LOOP},
        {"output": "the sum", "model_output": FINE},
        {"answer": "42", "model_answer": FINE},
        {"text": "a question", "pred": FINE},
        {"said": FINE, "examples": [{"input": "1", "output": "2"}]},
        {"results": [{"response": FINE}], "baseline": [{"response": LOOP}]},
    ],
    ids=lambda record: " ".join(record),
)
@pytest.mark.parametrize("indent", [None, 1])
def test_a_data_sets_own_field_is_not_taken_for_the_models(save, ihtox, record, indent):
    status, out, err = ihtox("scan", save(json.dumps(record, indent=indent)))
    assert (status, out) == (2, "")
    assert "--field" in err


def test_a_misspelt_path_is_no_clean_log(save, ihtox):
    status, _, err = ihtox("scan", save(RUN), "--field", "runs.*.sad")
    assert status == 2
    assert "holds no outputs" in err
