"""On a server, variants start from the baseline's replies, and a stopped run still reports."""

import functools
import itertools
import json
import os
import signal

import pytest
from streaming_server import HEALTHY, LOOP, MENDED, called, said, streaming

from ihtox_eval import scan
from ihtox_eval.logs.lm_eval_samples import read_rows

ROWS = [{"prompt": f"{kind} {n}"} for kind, k in [("loop", 3), ("fine", 4)] for n in range(k)]
ENDED_AS_LOOP = {
    "choices": [{"message": {"content": LOOP[:900]}, "finish_reason": "repetition"}],
    "usage": {"completion_tokens": 225},
}


def drifting():
    """A server that never repeats a healthy reply, and loops unless it continues or samples."""
    counter = itertools.count()

    def write(body):
        asked = body["messages"][0]["content"]
        if len(body["messages"]) > 1 or body["temperature"]:
            return said(" Here it is.")
        if "thinks" in asked:
            return said(LOOP * 2, "reasoning_content")
        if "calls" in asked:
            return called('{"query": "' + LOOP * 2)
        return said(LOOP * 2 if "loop" in asked else f"{next(counter)} {HEALTHY[:60]}")

    return write


@pytest.fixture
def suite(ihtox, tmp_path):
    def run(server, variants, rows=ROWS, folder="out", flags=()):
        (tmp_path / "mine.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        given = ["--prompts", tmp_path / "mine.jsonl", "--base-url", server.url]
        given += ["--variants", variants, "--max-tokens", 2000, *flags]
        given += ["--model-args", "probe=false,num_concurrent=1"]
        server.bodies.clear()
        return ihtox("suite", "tiny", "-o", tmp_path / folder, *given)

    return run


def rows_of(folder):
    (path,) = folder.rglob("samples_*")
    return [row for _, row in read_rows(path)]


def own(server):
    """The requests for the user's prompts, without those that time the server."""
    return [b for b in server.bodies if "story" not in b["messages"][0]["content"]]


def test_the_guard_and_the_retry_send_only_their_repairs(suite, tmp_path):
    with streaming(drifting()) as server:
        assert suite(server, "guard,retry,cut,baseline")[0] == 0
    assert len(own(server)) == 7 + 3 + 3
    baseline, *others = (rows_of(tmp_path / "out" / v) for v in ("baseline", "guard", "retry"))
    for rows, mended in zip(others, (MENDED, " Here it is."), strict=True):
        assert rows[3:] == baseline[3:]
        assert [(row["resps"][0][0], row["usable"]) for row in rows[:3]] == [(mended, 1)] * 3


def test_a_variant_that_is_added_later_shares_them_too_unless_it_has_a_penalty(suite):
    with streaming(drifting()) as server:
        suite(server, "baseline")
        assert (suite(server, "guard")[0], len(own(server))) == (0, 3)
        assert (suite(server, "frequency_penalty")[0], len(own(server))) == (0, 7)


@pytest.mark.parametrize("kind", ["loop", "thinks", "calls"])
def test_a_shared_first_attempt_is_repaired_as_a_streamed_one(suite, tmp_path, kind, monkeypatch):
    def whole(handler, body, script):
        """The stand-in's own whole responses hold only text."""
        deltas = script[: body["max_tokens"]]
        message = {
            k: "".join(d.get(k, "") for d in deltas) for k in ("content", "reasoning_content")
        }
        pieces = [d["tool_calls"][0]["function"] for d in deltas if "tool_calls" in d]
        if pieces:
            arguments = "".join(piece.get("arguments", "") for piece in pieces)
            message["tool_calls"] = [{"function": {"name": "search", "arguments": arguments}}]
        usage = {"prompt_tokens": 11, "completion_tokens": len(deltas)}
        choice = {"message": message, "finish_reason": "length"}
        handler.answer(200, {"choices": [choice], "usage": usage})

    monkeypatch.setattr("streaming_server.Handler.whole", whole)
    with streaming(drifting()) as server:
        suite(server, "guard", [{"prompt": kind}], "alone")
        budgets = [body["max_tokens"] for body in own(server)]
        suite(server, "baseline,guard", [{"prompt": kind}], "shared")
    (streamed,), (shared,) = (rows_of(tmp_path / name / "guard") for name in ("alone", "shared"))
    sent = [repair for repair in streamed["repairs"] if repair != "ended"]
    assert sent and len(own(server)) == 1 + len(sent)
    assert [body["max_tokens"] for body in own(server)] == pytest.approx(budgets, abs=2)
    assert shared.pop("tokens") == pytest.approx(streamed.pop("tokens"), abs=2)
    assert shared == streamed


def lucky_next_time(loop):
    """A server that loops for the first request, and for no other."""
    scripts = iter([loop])
    return lambda body: said(" Fine.") if "story" in str(body) else next(scripts, said(" Fine."))


def test_a_prompt_that_stands_twice_keeps_each_of_its_replies(suite, tmp_path):
    with streaming(lucky_next_time(said(LOOP * 2))) as server:
        suite(server, "baseline,guard,cut", [{"prompt": "Hi"}] * 2)
    guard, cut = (rows_of(tmp_path / "out" / name) for name in ("guard", "cut"))
    assert [row.get("repairs") for row in guard] == [["went back"], None]
    assert [row["usable"] for row in cut] == [0, 1]


def test_a_failed_request_does_not_take_the_reply_of_its_twin(suite, tmp_path):
    answers = iter([said("One"), (400, {}), said("Two")])
    with streaming(lambda _: next(answers)) as server:
        assert [suite(server, "baseline", [{"prompt": "Hi"}] * 2)[0] for _ in "12"] == [1, 0]
    assert [row["resps"][0][0] for row in rows_of(tmp_path / "out")] == ["One", "Two"]


@pytest.mark.parametrize(
    ("loop", "flags"),
    [(said(LOOP * 2), ["--stop-stuck"]), ((200, ENDED_AS_LOOP), [])],
    ids=["stopped by us", "ended by the server"],
)
def test_a_stuck_reply_that_was_ended_early_gets_no_second_chance(suite, tmp_path, loop, flags):
    with streaming(lucky_next_time(loop)) as server:
        suite(server, "baseline,guard,retry,cut", [{"prompt": "Hi"}], flags=flags)
    names = ("baseline", "guard", "retry", "cut")
    baseline, guard, retry, cut = (rows_of(tmp_path / "out" / name)[0] for name in names)
    assert (baseline["stuck_rate"], cut["usable"], cut["cut_off_rate"]) == (1, 0, 1)
    assert (guard["repairs"], guard["usable"], retry["repairs"]) == (["went back"], 1, ["retried"])
    assert guard["tokens"] < 1000 and own(server)[1]["max_tokens"] > 1900
    assert len(own(server)) == 3


def test_a_more_patient_guard_asks_for_what_was_stopped_early(suite, tmp_path):
    (tmp_path / "mine.yaml").write_text("patient: {guard: true, guard_patience: 16}")
    variants = f"baseline,{tmp_path / 'mine.yaml'}"
    with streaming(lambda _: said(LOOP[:2300] + HEALTHY)) as server:
        suite(server, variants, [{"prompt": "Hi"}], flags=["--stop-stuck"])
    assert rows_of(tmp_path / "out/baseline")[0]["repairs"] == ["stopped early"]
    (row,) = rows_of(tmp_path / "out/patient")
    assert (row["resps"][0][0], row.get("repairs")) == (LOOP[:2300] + HEALTHY, None)


def test_without_the_servers_counts_no_variant_has_a_mean_of_tokens(suite, tmp_path, monkeypatch):
    monkeypatch.setattr("streaming_server.usage", lambda _: None)
    with streaming(drifting()) as server:
        suite(server, "baseline,guard")
    rows = rows_of(tmp_path / "out/guard")
    assert [(row["usable"], row.get("tokens")) for row in rows] == [(1, None)] * 7


def test_each_sample_starts_from_its_own_reply(suite, tmp_path):
    def write(body):
        is_stuck = body["seed"] % 2 and len(body["messages"]) == 1
        return said(LOOP * 2 if is_stuck else f" Draw {body['seed']}.")

    with streaming(write) as server:
        suite(server, "baseline,guard", ROWS[:1] * 2, flags=["--temperature", 1, "--samples", 4])
    baseline, guard = (rows_of(tmp_path / "out" / name) for name in ("baseline", "guard"))
    stuck = [bool(row["stuck_rate"]) for row in baseline]
    assert 0 < sum(stuck) < 8 == len(own(server)) - sum(stuck)
    assert [ours != theirs for ours, theirs in zip(guard, baseline, strict=True)] == stuck


def test_the_time_left_counts_only_the_repairs_of_the_guard(suite, monkeypatch):
    from ihtox_eval.suite.progress import Progress

    clock = itertools.count(step=70).__next__
    monkeypatch.setattr("ihtox_eval.suite.run.Progress", functools.partial(Progress, clock=clock))
    with streaming(drifting()) as server:
        errors = suite(server, "baseline,guard,frequency_penalty")[2]
    assert "guard: loops_custom (0:03:30 spent, about 0:01:40 left)" in errors  # 3/7 of 70, and 70
    assert "frequency_penalty: loops_custom (0:04:40 spent, about 0:01:10 left)" in errors


def test_the_guard_is_seen_to_cut_a_reply_that_would_have_left_its_loop(suite, tmp_path):
    with streaming(lucky_next_time(said(LOOP + HEALTHY))) as server:
        suite(server, "baseline,guard", [{"prompt": "Hi"}])
    baseline, guard = (rows_of(tmp_path / "out" / name)[0] for name in ("baseline", "guard"))
    assert (baseline["usable"], guard["repairs"]) == (1, ["went back"])


def test_a_scan_of_samples_reads_their_tokens(suite, tmp_path):
    with streaming(drifting()) as server:
        suite(server, "baseline")
    found = scan(tmp_path / "out/baseline")
    assert (found.total, found.stuck, found.stuck_waste_unit) == (7, 3, "tokens")


def test_a_baselines_failed_request_is_asked_afresh(suite, tmp_path):
    fails = iter([True])
    with streaming(
        lambda body: (400, {}) if "fine 0" in str(body) and next(fails, 0) else said("Ok")
    ) as server:
        assert suite(server, "baseline,guard")[0] == 1
    assert [row["usable"] for row in rows_of(tmp_path / "out/guard")] == [1] * 7
    assert len(own(server)) == 7 + 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_reports_on_what_it_has(suite, tmp_path, monkeypatch, stop):
    from ihtox_eval.suite.progress import RunningCounts

    add, calls = RunningCounts.add, itertools.count(1)

    def stopping(counts, verdict):
        add(counts, verdict)
        if next(calls) == 7 + 4:
            os.kill(os.getpid(), stop)

    monkeypatch.setattr(RunningCounts, "add", stopping)
    with streaming(drifting()) as server:
        status, output, errors = suite(server, "baseline,frequency_penalty")
        assert status == 130
        assert "4 usable, 3 stuck]" in errors  # beside the baseline's progress bar
        assert "stopped after 4 of 7 replies, which are kept: 3 stuck, 1 usable" in errors
        assert "gets stuck in 43% of 7 replies" in " ".join(output.split())
        assert (tmp_path / "out/index.html").exists()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_samples_name_the_prompt_and_say_why_its_check_failed(suite, tmp_path):
    twice = {"prompt": "Hi", "min_items": 20}
    rows = [twice | {"ID": "a-1"}, {"prompt": "Other", "question_id": 0}, twice]
    with streaming(lambda _: said("- a\n- b\n- a")) as server:
        suite(server, "baseline", rows)
    names = ("prompt_line", "prompt_id", "failed_check")
    assert [tuple(map(row.get, names)) for row in rows_of(tmp_path / "out")] == [
        (1, "a-1", "2 distinct items of 20"),
        (2, "0", None),
        (3, None, "2 distinct items of 20"),
    ]
