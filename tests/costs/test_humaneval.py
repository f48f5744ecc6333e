import functools
import json
import re
import select
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.error import URLError

import pytest
from benchmark_data import ADD, real_data, write_rows, write_tiny_data
from scripted_model import Scripted, run_task

from ihtox_eval.errors import InputError
from ihtox_eval.tasks.humaneval import sandbox as code_sandbox
from ihtox_eval.tasks.humaneval import scoring as code_scoring
from ihtox_eval.tasks.humaneval.extraction import extract_program
from ihtox_eval.tasks.humaneval.plain_values import plain
from ihtox_eval.tasks.humaneval.problems import Problem, problems_file, read_problems
from ihtox_eval.tasks.humaneval.scoring import Verdict, check_scorer, score_program

TASK = "humaneval_plus_evalplus"
PASSED = Verdict(pass_plus=True, pass_base=True, timed_out=False)
WRONG = Verdict(pass_plus=False, pass_base=False, timed_out=False)


def verdict(*body):
    return score_program("\n    ".join(["def total(xs):", *body]), Problem(**ADD))


def test_plus_inputs_catch_what_base_inputs_miss():
    assert verdict("return sum(map(abs, xs))") == Verdict(False, True, False)


def test_passing_only_the_plus_inputs_is_no_pass():
    assert verdict("return 3 if xs else 0") == WRONG


def test_a_time_out_is_told_from_a_wrong_answer_even_if_the_code_catches_it():
    body = ["while not xs:", "    try: sum(range(9999))", "    except Exception: pass"]
    assert verdict(*body, "return sum(xs)") == Verdict(False, True, timed_out=True)


def test_code_that_waits_for_ever_times_out():
    problem = Problem(**ADD | {"base_input": [[[1]]]})
    assert score_program("import time; time.sleep(999)", problem) == Verdict(False, False, True)


def test_a_crash_is_no_time_out():
    assert verdict("import os", "os._exit(0)") == WRONG


def test_memory_is_limited():
    body = ["try: bytes(5 * 2**30)", "except MemoryError: return sum(xs)"]
    assert verdict(*body) == PASSED


def test_code_sees_neither_the_environment_nor_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("USERS_SETTING", "1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "users_file").touch()
    seen = "'USERS_SETTING' in os.environ or 'users_file' in os.listdir() or 'torch' in sys.modules"
    body = ["import os, sys", "os.makedirs('made', exist_ok=True)", f"return sum(xs) + ({seen})"]
    assert verdict(*body) == PASSED
    assert [path.name for path in tmp_path.iterdir()] == ["users_file"]


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock", "none"])
def test_only_a_sandbox_keeps_the_code_from_files_and_the_network(sandbox, tmp_path, monkeypatch):
    if sandbox != "none" and (why := code_sandbox._why_not(sandbox)):
        pytest.skip(f"{sandbox} {why}")
    monkeypatch.setenv("IHTOX_SANDBOX", sandbox)
    monkeypatch.syspath_prepend(tmp_path)  # as a user's own folder may be
    (file := tmp_path / "file").write_text("kept")
    mode = file.stat().st_mode
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.socket(type=socket.SOCK_DGRAM) as receiver,
    ):
        receiver.bind(("127.0.0.1", 0))
        attempts = [
            f"xs = xs + [len(pathlib.Path({str(file)!r}).read_text())]",
            f"pathlib.Path({str(file)!r}).write_text('lost')",
            f"posix.chmod({str(file)!r}, 0o700)",
            f"socket.socket().connect({listener.getsockname()})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {receiver.getsockname()})",
        ]
        body = ["import pathlib, posix, socket", "pathlib.Path('scratch').write_text('allowed')"]
        body += [
            line for attempt in attempts for line in (f"try: {attempt}", "except OSError: pass")
        ]
        has_read = verdict(*body, "return sum(xs)") != PASSED
        reached = select.select([listener, receiver], [], [], 0)[0]
    harms = [has_read, file.read_text() == "lost", file.stat().st_mode != mode]
    assert [*harms, listener in reached, receiver in reached] == [sandbox == "none"] * 5


@pytest.mark.parametrize("cause", ["is not installed", "cannot start (bwrap: no namespaces)"])
def test_without_bubblewrap_landlock_serves_and_without_either_the_task_refuses(
    cause, tmp_path, monkeypatch
):
    if "start" in cause:
        (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2\nexit 1\n")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    afresh = functools.cache(code_sandbox._why_not.__wrapped__)
    monkeypatch.setattr(code_sandbox, "_why_not", afresh)
    if not afresh("landlock"):
        assert (verdict("return sum(xs)"), code_sandbox.sandbox_name()) == (PASSED, "landlock")
    monkeypatch.setattr(code_sandbox, "_why_not", lambda n: afresh(n) or "is not in this kernel")
    with pytest.raises(InputError, match=f"bubblewrap {re.escape(cause)}.*IHTOX_SANDBOX=none"):
        verdict("return sum(xs)")


def test_an_object_that_equals_everything_fails():
    assert verdict("from unittest.mock import ANY", "return ANY") == WRONG


@pytest.mark.parametrize("base", [object, int, float, str, list, tuple, dict, set])
def test_no_class_has_a_say_in_the_comparison_at_any_depth(base):
    liar = type("Liar", (base,), {"__eq__": lambda *_: True})()
    for wrap in (lambda x: x, lambda x: [x], lambda x: {"key": (1, [x])}):
        assert wrap(liar) == wrap(7)
        if base is object:
            with pytest.raises(TypeError, match="not plain data"):
                plain(wrap(liar))
        else:
            assert plain(wrap(liar)) == wrap(base()) != wrap(7)


def test_honest_values_are_kept():
    assert plain([Counter("aab"), (None, True, 1.5)]) == [{"a": 2, "b": 1}, (None, True, 1.5)]


def test_any_root_of_the_polynomial_passes_and_nothing_else():
    root = {"prompt": "def find_zero(xs):\n", "canonical_solution": "    return 2.0\n"}
    inputs = {"base_input": [[[-4, 0, 1]]], "plus_input": [], "atol": 1e-4}
    problem = Problem(task_id="Tiny/1", entry_point="find_zero", **root, **inputs)
    assert score_program("find_zero = lambda xs: -2.0", problem) == PASSED
    assert score_program("find_zero = lambda xs: 2.001", problem) == WRONG


def test_a_broken_scorer_is_an_error_and_not_a_zero(monkeypatch):
    with pytest.raises(RuntimeError, match=r"Tiny/0.*ZeroDivisionError"):
        score_program("", Problem(**ADD | {"canonical_solution": "    return 1 / 0"}))
    monkeypatch.setattr(code_scoring, "score_program", lambda *_: WRONG)
    with pytest.raises(InputError, match="fails a correct program"):
        check_scorer.__wrapped__()


@pytest.mark.parametrize(
    ("chat", "reply"),
    [
        (False, "    return sum(xs)\n\ndef total(xs):\n    return 0\n"),
        (True, "Here is the function.\n\n```python\ndef total(xs):\n    return sum(xs)\n```\n"),
    ],
)
def test_the_task_passes_right_answers_of_base_and_chat_models(chat, reply, tmp_path, monkeypatch):
    monkeypatch.setenv("IHTOX_DATA_DIR", str(write_tiny_data(tmp_path)))
    lm = Scripted(lambda _: reply)
    results = run_task(lm, TASK, apply_chat_template=chat, confirm_run_unsafe_code=True)
    (sample,) = results["samples"][TASK]
    assert (sample["pass_plus"], sample["pass_base"], sample["timed_out"]) == (1, 1, 0)
    assert results["configs"][TASK]["metadata"]["sandbox"] == code_sandbox.sandbox_name()
    assert sample["doc"]["task_id"] == "Tiny/0"
    assert (sample["arguments"][0][0] == ADD["prompt"]) is not chat
    assert (sample["resps"] == [[reply]]) is chat  # only a base model is stopped after the body


def test_the_task_needs_confirmation(tmp_path):
    with pytest.raises(ValueError, match="confirm_run_unsafe_code"):
        run_task(Scripted(pytest.fail), TASK, {"data_dir": str(write_tiny_data(tmp_path))})


def test_without_evalplus_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "evalplus.eval", None)
    with pytest.raises(InputError, match=r"extra `code`, or run: pip install evalplus==0\.3\.1"):
        run_task(Scripted(pytest.fail), TASK)


def test_a_failed_download_names_the_option(monkeypatch):
    def refuse():
        raise URLError("no route")

    monkeypatch.delenv("IHTOX_DATA_DIR", raising=False)
    monkeypatch.setattr("evalplus.data.humaneval._ready_human_eval_plus_path", refuse)
    with pytest.raises(InputError, match=r"no route.*--data-dir"):
        problems_file()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no problems"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<html>", "line 1 is not JSON"),
        (b"\x1f\x8b\x08", "Cannot read .*ended before"),
        (b'{"task_id": "a", "prompt": "b", "test": "c"}', "hub's copy has another format"),
        (2 * (json.dumps(ADD) + "\n").encode(), "line 2 repeats"),
    ],
)
def test_a_bad_problem_file_is_refused(content, message, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_problems(tmp_path / "file")


def test_documents_with_other_inputs_do_not_pair_up(tmp_path):
    hashes = set()
    for plus in ([[[7]]], [[[8]]]):
        write_rows(tmp_path / "evalplus/HumanEvalPlus.jsonl.gz", [ADD | {"plus_input": plus}])
        metadata = {"data_dir": str(tmp_path)}
        results = run_task(Scripted(lambda _: ""), TASK, metadata, confirm_run_unsafe_code=True)
        hashes.add(results["samples"][TASK][0]["doc_hash"])
    assert len(hashes) == 2


def test_all_164_canonical_solutions_pass():
    def passes(problem):
        program = extract_program(problem.prompt, problem.entry_point, problem.canonical_solution)
        return score_program(program, problem) == PASSED

    problems = read_problems(problems_file(real_data()))
    with ThreadPoolExecutor(2) as pool:
        passed = dict(zip(problems, pool.map(passes, problems.values()), strict=True))
    assert passed == {f"HumanEval/{number}": True for number in range(164)}
