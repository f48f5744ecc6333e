"""Large logs: memory, huge records, broken files and worker processes."""

import json
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scanner.written import FINE, LOOP, answers, chat, events, jsonl, said

from ihtox_eval.logs import conversations, documents, records
from ihtox_eval.scanner import detection
from ihtox_eval.scanner.scan import scan

PADDING = {"prompt": "x" * 3000}


def rows(count):
    return [{"response": f"{n}", **PADDING} for n in range(count)]


def chunks(count):
    for n in range(count):
        yield {
            "id": n,
            "choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}],
            **PADDING,
        }


LAYOUTS = {
    "lines": lambda count: jsonl(*rows(count)),
    "an array on one line": lambda count: json.dumps(rows(count)),
    "an array under a key": lambda count: json.dumps({"a": 1, "results": rows(count)}, indent=1),
    "the same on one line": lambda count: json.dumps({"a": 1, "results": rows(count)}),
    "lm-eval": lambda count: jsonl(
        *({"doc_id": n, "filter": "none", "resps": [["a"]]} for n in range(count))
    ),
    "conversations": lambda count: jsonl(
        *({"messages": [said("user", f"{n}"), said("assistant", "a")]} for n in range(count))
    ),
    "streams": lambda count: events(*chunks(count)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_memory_does_not_grow_with_the_log(save, monkeypatch, layout):
    monkeypatch.setattr(detection, "BATCH_CHARACTERS", 2000)
    monkeypatch.setattr(conversations, "MAX_OPEN", 20)
    for module in ("documents", "sources"):
        monkeypatch.setattr(f"ihtox_eval.logs.{module}.PREVIEW_CHARACTERS", 20_000)
    peaks = []
    for count in (10, 250, 850):  # the first is for the imports
        path = save(LAYOUTS[layout](count))
        tracemalloc.start()
        total = scan(path, jobs=1).total
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert total == 850
    assert peaks[2] < peaks[1] + 80_000


@pytest.mark.parametrize(
    "line",
    ['"\\ud800"', '"\ud800"', "[NaN, -Infinity, 1e400, -0.0]", "1" * 40, "[" * 300 + "]" * 300],
    ids=range(5),
)
def test_a_line_is_parsed_as_pythons_json_would(line):
    assert repr(documents.parse(line)) == repr(json.loads(line))


VALUES = st.recursive(
    st.none() | st.floats(allow_nan=False) | st.text('a"\\]},\n'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('k"'), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(VALUES, max_size=5), st.integers(1, 9), st.sampled_from([None, 1]))
def test_an_array_reads_the_same_wherever_the_window_ends(items, size, indent):
    text = json.dumps(items, indent=indent)
    pieces = (text[at : at + size] for at in range(0, len(text), size))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "_LEAST_READ", 1)
        assert [each.value for each in documents.Document(pieces, 10**6).values(None)] == items


def around(huge):
    return [{"response": text} for text in (LOOP, huge, FINE)]


HUGE = {
    "lines": lambda huge: jsonl(*around(huge)),
    "array": lambda huge: json.dumps(around(huge)),
    "under a key": lambda huge: json.dumps({"results": around(huge)}, indent=1),
    "table": lambda huge: f"id,response\n1,{LOOP}\n2,{json.dumps(huge)[1:-1]}\n3,{FINE}\n",
    "events": lambda huge: events(*(chat(row["response"]) for row in around(huge))),
}


@pytest.mark.parametrize("copies", [400, 40_000], ids=["output", "record"])
@pytest.mark.parametrize("layout", HUGE)
def test_one_huge_record_does_not_stop_the_scan(save, ihtox, report, monkeypatch, layout, copies):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 1000)
    path = save(HUGE[layout]("}]\\ a\n" * copies))
    assert report(path, "total stuck broken", "--skip-broken") == (2, 1, 1)
    status, _, err = ihtox("scan", path)
    assert status == 2
    assert "over the limit" in err


def test_nor_does_a_huge_cell_of_many_lines(save, report, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 1000)
    path = save('id,response\n1,"' + "again\n" * 400 + '"\n2,fine\n')
    assert report(path, "total broken", "--skip-broken") == (1, 1)


def test_a_file_that_was_cut_short_does_not_stop_a_folder(save, report, tmp_path):
    save(json.dumps(around(FINE))[:-9], "a.json")
    save(answers(1, 0), "b.jsonl")
    assert report(tmp_path, "total stuck broken", "--skip-broken") == (3, 2, 1)


def test_workers_give_the_same_result(save, monkeypatch):
    monkeypatch.setattr(detection, "BATCH_CHARACTERS", 500)
    monkeypatch.setattr(detection, "ALONE_BATCHES", 10)
    path = save("".join(answers(n % 3, 2, model=f"m{n % 4}") for n in range(60)))
    alone = scan(path, jobs=1, group_by="model")
    here, find = [], detection.find_loops
    monkeypatch.setattr(detection, "find_loops", lambda texts: here.extend(texts) or find(texts))
    assert scan(path, jobs=2, group_by="model") == alone
    assert 0 < len(here) < alone.total / 2


def test_the_progress_bar_hears_of_every_byte(save):
    path, heard = save(answers(2, 2) + '{"response": "é"}'), []
    list(records.read_log(path, on_read=heard.append)[1])
    assert sum(heard) == path.stat().st_size


def test_reading_logs_loads_neither_torch_nor_http_nor_the_scanner():
    code = (
        "import sys, ihtox_eval.logs.records, ihtox_eval.text.corpus.texts;"
        "print({'torch', 'http.client', 'ihtox_eval.scanner'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"set()"
