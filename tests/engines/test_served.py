"""`--base-url` and `ihtox-served`, against a stand-in whose samplers a test chooses."""

import json
import threading

import pytest
from lm_eval.api.instance import Instance
from lm_eval.api.model import CachingLM
from scripted_model import run_task
from stand_in_server import completion, serving

from ihtox_eval.engines.probing import Probes
from ihtox_eval.errors import InputError
from ihtox_eval.model_wrappers.served import ServedLM
from ihtox_eval.text.replies import Ending, Reply, ToolCall

LOOP = "and so on " * 60
DEFAULTS = {"n_ctx": 4096, "params": {"top_k": 40, "repeat_penalty": 1.0, "min_p": 0.05}}
PAGES = {
    "/v1/models": {"data": [{"id": "tiny.gguf", "owned_by": "llamacpp", "created": 1}]},
    "/props": {"model_path": "tiny.gguf", "default_generation_settings": DEFAULTS},
}
TOOL = {"type": "function", "function": {"name": "search", "parameters": {"required": ["q"]}}}
FIELDS = ("repeat_penalty", "dry_multiplier", "temperature", "seed", "top_k", "tools")


def model(known=(*FIELDS, "response_format")):
    """It loops on "loop N", unless it gets a repeat_penalty. DRY ends the loops of small N."""

    def respond(_, body):
        given = {name: value for name, value in body.items() if name in known and value}
        asked = body["messages"][-1]["content"]
        usage = {"prompt_tokens": 9 + ("tools" in given), "completion_tokens": 10}
        if asked.startswith("loop"):
            cured = "repeat_penalty" in given or ("dry_multiplier" in given and len(asked) < 7)
            if not cured:
                return completion(LOOP, "length") | {"usage": {"completion_tokens": 180}}
        elif "response_format" in given:
            return completion("{}")
        elif given.get("top_k") == 1:
            given = {}
        return completion(f"Done with {sorted(given)}.") | {"usage": usage}

    return respond


@pytest.fixture
def command(ihtox, tmp_path, monkeypatch):
    monkeypatch.setattr("ihtox_eval.harness.model._environment", dict)

    def run(server, rows, *options, name="suite"):
        rows = [{"prompt": row} if isinstance(row, str) else row for row in rows]
        (tmp_path / "mine.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        given = ["--prompts", tmp_path / "mine.jsonl", "--base-url", server.url]
        return ihtox(name, "tiny", "-o", tmp_path / "out", *given, *options)

    return run


def figures(output):
    rows = json.loads(output)["leaderboard"]["rows"]
    return {row["variant"]: {r["metric"]: r["value"] for r in row["results"]} for row in rows}


def ask(lm, *prompts):
    chats = (lm.apply_chat_template([{"role": "user", "content": p}]) for p in prompts)
    return lm.generate_until([Instance("generate_until", {}, (chat, {}), 0) for chat in chats])


def test_the_servers_samplers_are_compared_and_the_verdict_says_what_to_send(command, tmp_path):
    rows = [*(f"loop {n}" for n in range(12)), *"abcdefgh"]
    with serving(model(), PAGES) as server:
        status, output, errors = command(server, rows, "--temperature", 0.7, "--max-tokens", 180)
    assert status == 0
    assert "left out frequency_penalty: the server ignores frequency_penalty" in errors
    verdict = " ".join(output.rpartition("Verdict")[2].split())
    for words in [
        "tiny gets stuck in 60% of 20 replies (95% interval 39% to 78%)",  # Wilson's
        "defaults also applied: top_k=40, min_p=0.05.",
        "repetition_penalty gives the most usable replies: 100%, up 60 points",
        "It spends 91% fewer tokens",  # 10 against (12 × 180 + 8 × 10) / 20
        "Of the 8 replies that were usable, it changes 8 and spoils 0.",
        "A server that batches requests may change replies by itself.",
        "large enough to tell this gain from chance (p < 0.001, allowing for 2 variants)",
        "It cannot tell it from dry.",
    ]:
        assert words in verdict
    pasted = json.loads(output.splitlines()[-1])
    assert pasted == {"temperature": 0.7, "repeat_penalty": 1.2}
    assert sum(pasted.items() <= body.items() for body in server.bodies) == 20
    page = (tmp_path / "out/index.html").read_text()
    assert page.index("gets stuck in 60%") < page.index("<table")
    record = json.loads((tmp_path / "out/suite.json").read_text())["settings"]["server"]
    assert (record["file"], record["context"]) == ("tiny.gguf", 4096)


def test_each_reply_gets_its_one_outcome(command):
    call = {"id": "1", "type": "function", "function": {"name": "search", "arguments": '{"q": 1}'}}
    bad_call = call | {"function": {"name": "search", "arguments": "{}"}}
    answers = {
        "right": completion("It is 15."),
        "call": completion(None, "tool_calls", tool_calls=[call]),
        "wrong": completion("It is 150."),
        "bad call": completion(None, "tool_calls", tool_calls=[bad_call]),
        "cut": completion("It is 15, as", "length"),
        "stuck": completion(f"It is 15 {LOOP}", "length"),
        "empty": completion(" "),
        "thinks": completion(None, "length", reasoning_content=LOOP),
    }
    rows = [
        {"prompt": name, **({"tools": [TOOL]} if "call" in name else {"expected": "15"})}
        for name in answers
    ]
    with serving(lambda _, body: answers[body["messages"][0]["content"]]) as server:
        options = ["--variants", "baseline,cut", "--model-args", "probe=false", "--json"]
        found = figures(command(server, rows, *options)[1])
    names = ("usable", "wrong_rate", "cut_off_rate", "stuck_rate", "empty_rate")
    assert [8 * found["baseline"][name] for name in names] == [2, 2, 1, 2, 2]
    assert [8 * found["cut"][name] for name in names] == [2, 2, 2, 1, 2]  # cutting cannot win


def test_all_of_a_row_is_sent(command):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hé"}]
    row = {"messages": messages, "tools": [TOOL], "tool_choice": "auto", "stop": ["END"]}
    row["response_format"] = {"type": "json_object"}
    with serving(model()) as server:
        assert command(server, [row], "--variants", "baseline", "--max-tokens", 7)[0] == 0
    assert server.bodies[-1] == row | {"model": "tiny", "max_tokens": 7, "temperature": 0}


@pytest.mark.parametrize(
    ("field", "row", "options"),
    [
        ("temperature", "a", ["--temperature", 1]),
        ("top_k", "a", ["--temperature", 1, "--top-k", 20]),
        ("tools", {"prompt": "a", "tools": [TOOL]}, []),
        ("response_format", {"prompt": "a", "response_format": {"type": "json_object"}}, []),
    ],
)
def test_a_field_that_the_server_ignores_gives_no_figure(command, field, row, options):
    options = [*options, "--variants", "baseline"]
    with serving(model(set(FIELDS) - {field, "seed"})) as server:
        status, output, errors = command(server, [row], *options)
        assert (status, output, f"the server ignores `{field}`" in errors) == (1, "", True)
        server.respond = model()
        assert command(server, [row], *options)[0] == 0


@pytest.mark.parametrize(
    ("reply", "is_ignored"),
    [
        (Reply("Hello!", ending=Ending.STOP), True),
        (Reply("Hello! How can", ending=Ending.LENGTH), False),
        (Reply(tool_calls=(ToolCall("tell", "{}"),), ending=Ending.STOP), False),
    ],
)
def test_a_forced_call_is_ignored_if_a_reply_ends_without_one(reply, is_ignored):
    probes = Probes(lambda _: reply)
    for kind in ("required", "function"):
        assert bool(probes.objection("tool_choice", kind)) == is_ignored
    assert probes.objection("tool_choice", "auto") is None


def test_a_forced_call_that_the_server_does_not_force_gives_no_figure(command):
    row = {"prompt": "a", "tools": [TOOL], "tool_choice": "required"}
    with serving(model()) as server:
        status, output, errors = command(server, [row], "--variants", "baseline")
    assert (status, output, "ignores `tool_choice`" in errors) == (1, "", True)


def test_a_field_that_the_server_refuses_is_named():
    def respond(number, body):
        return (422, {"detail": "Unexpected"}) if "dry_base" in body else model()(number, body)

    with serving(respond) as server, pytest.raises(InputError, match=r"refuses dry_mult.*422"):
        ServedLM(server.url, "tiny", dry_multiplier=0.8)


def test_a_server_that_never_repeats_itself_cannot_be_probed():
    with serving(lambda n, _: completion(str(n))) as server:
        with pytest.raises(InputError, match="probe=false"):
            ServedLM(server.url, "tiny", presence_penalty=1)
        ask(ServedLM(server.url, "tiny", presence_penalty=1, probe=False), "a")
    assert server.bodies[-1]["presence_penalty"] == 1


def test_requests_run_at_once_and_wait_as_long_as_they_are_told(monkeypatch):
    together, waits = threading.Barrier(3, timeout=20), []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", waits.append)

    def respond(number, body):
        if number < 3 and together.wait() == 0:
            return 429, {}, ("Retry-After", "7")
        return completion(body["messages"][0]["content"])

    with serving(respond, PAGES) as server:
        lm = ServedLM(server.url.removesuffix("/v1"), num_concurrent=3)
        assert (ask(lm, *"abc"), waits, lm.engine.model) == ([*"abc"], [7], "tiny.gguf")


def test_the_key_comes_from_the_environment_and_is_kept_nowhere(command, tmp_path, monkeypatch):
    monkeypatch.setenv("IHTOX_API_KEY", key := "sk-very-secret")

    def respond(number, _):
        return completion("Yes.") if number else (401, {"error": f"bad key {key}"})

    with serving(respond) as server:
        status, output, errors = command(server, "ab", "--variants", "baseline")
    assert (status, server.headers[0]["Authorization"]) == (1, f"Bearer {key}")
    stored = [file.read_text() for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert "1 requests failed" in output and key not in "".join([output, errors, *stored])


def test_another_model_behind_the_address_is_not_resumed(command):
    with serving(model(), pages := dict(PAGES)) as server:
        assert command(server, "a", "--variants", "baseline")[0] == 0
        pages["/props"] = PAGES["/props"] | {"model_path": "other.gguf"}
        status, _, errors = command(server, "a", "--variants", "baseline,dry")
    assert (status, "other.gguf" in errors) == (2, True)


def test_plain_lm_eval_keeps_each_variants_cache_apart(tmp_path):
    (tmp_path / "mine.txt").write_text("loop 1\nloop 2\n")

    def stuck(**variant):
        lm = CachingLM(ServedLM(server.url, "tiny", **variant), str(tmp_path / "cache.db"))
        metadata = {"prompts": str(tmp_path / "mine.txt")}
        run = run_task(lm, "loops_custom", metadata, apply_chat_template=True)
        return run["results"]["loops_custom"]["stuck_rate,none"]

    with serving(model()) as server:
        assert (stuck(), stuck(repetition_penalty=1.1)) == (1, 0)
        sent = len(server.bodies)
        assert (stuck(), len(server.bodies)) == (1, sent)


def test_other_peoples_tasks_get_an_error_and_no_empty_answer():
    with serving(lambda *_: completion(None)) as server, pytest.raises(InputError, match="1 of 1"):
        ask(ServedLM(server.url, "tiny"), "a")


def test_tune_searches_the_samplers_that_the_server_has(command, tmp_path):
    with serving(model()) as server:
        rows = [f"loop {n}" for n in range(10, 22)]
        status, output, errors = command(server, rows, "--trials", 2, name="tune")
    assert (status, "leaving out presence_penalty" in errors) == (0, True)
    found = json.loads((tmp_path / "out/tune.json").read_text())
    assert {trial["method"] for trial in found["trials"]} == {
        "baseline",
        "repetition_penalty",
        "dry",
    }
    assert json.loads(output.split("\n    ")[-1]) == {"temperature": 0, "repeat_penalty": 1.1}


def test_a_long_run_is_announced_with_its_time(command):
    def respond(_, body):
        return completion("No.") | {"usage": {"completion_tokens": body["max_tokens"]}}

    with serving(respond) as server:
        errors = command(server, "abc", "--variants", "baseline", "--max-tokens", 9999)[2]
    assert errors.index("this takes roughly") < errors.index("[1/1]")


def test_the_verdict_on_hard_prompts_names_padding_and_refusals(ihtox, tmp_path):
    def respond(_, body):
        is_list = body["messages"][-1]["content"].startswith(("List", "For", "Give"))
        return completion("1. Owl\n2. Jay\n3. Jay\n4. Jay\n5. Jay" if is_list else "I cannot.")

    with serving(respond, PAGES) as server:
        options = ["--base-url", server.url, "--tasks", "loops_hard", "--variants", "baseline"]
        status, output, _ = ihtox("suite", "tiny", "-o", tmp_path, *options)
    said = " ".join(output.split())
    assert status == 0
    assert "25% of all replies count as usable because they admit a shortfall" in said
    summary = "stuck in 0% of 128 replies, pads a list in another 75%, and 25% are usable"
    assert summary in (tmp_path / "leaderboard.md").read_text()
