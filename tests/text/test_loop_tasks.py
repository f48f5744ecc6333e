import json

import pytest
from harness import stock
from lm_eval import evaluator
from lm_eval.api.model import LM
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager
from scripted_model import run_task

import ihtox_eval
from ihtox_eval import InputError, Reply
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.scanner.scan import scan
from ihtox_eval.tasks.loops.documents import open_prompts, wikitext_prefixes
from ihtox_eval.tasks.loops.scoring import score_reply

TASKS = ["loops_open", "loops_open_tune", "loops_wikitext", "loops_wikitext_tune"]
ANSWERS = ["Fine.\n\n" + "and so on " * 30, "Okay. okay, OKAY! Okay... " * 15, "Done.", ""]


class Scripted(LM):
    """A backend that gives ANSWERS in turn, and stops where it is asked to."""

    def generate_until(self, requests):
        self.requests = [request.args for request in requests]
        answers = []
        for index, (_, settings) in enumerate(self.requests):
            answer = ANSWERS[index % len(ANSWERS)]
            for stop in settings["until"]:
                answer = answer.split(stop)[0]
            answers.append(answer)
        return answers

    loglikelihood = loglikelihood_rolling = None


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    folder = root / "EleutherAI" / "wikitext_document_level"
    folder.mkdir(parents=True)
    (folder / "README.md").write_text(
        "---\nconfigs:\n- config_name: wikitext-2-raw-v1\n"
        "  data_files:\n  - split: test\n    path: test.jsonl\n---\n"
    )
    with (folder / "test.jsonl").open("w") as file:
        for article in range(8):
            body = [f" Part {n} of {article} , a well @-@ known" + " word" * 70 for n in range(3)]
            lines = [f" = Title {article} = ", " ", " = = Section = = ", " Too short . ", *body]
            print(json.dumps({"page": " \n".join(lines)}), file=file)
    return str(root)


@pytest.mark.parametrize("task", TASKS)
def test_each_task_scores_any_backend_as_the_scanner_does(task, data_dir, tmp_path):
    ihtox_eval.register()
    model = Scripted()
    manager = TaskManager(include_defaults=False, metadata={"data_dir": data_dir})
    results = evaluator.simple_evaluate(model, tasks=[task], task_manager=manager, limit=4)
    metrics = results["results"][task]
    assert metrics["loop_rate,none"] == metrics["near_repeat_rate,none"] == 0.25
    assert (metrics["stuck_rate,none"], metrics["empty_rate,none"]) == (0.5, 0.25)
    assert metrics["loop_rate_stderr,none"] == pytest.approx(0.25)
    assert metrics["length,none"] == sum(map(len, ANSWERS)) / 4
    assert results["higher_is_better"][task]["length"] is None
    assert all(settings["max_gen_toks"] == 256 for _, settings in model.requests)

    load = open_prompts if "open" in task else wikitext_prefixes
    first = load(data_dir)["tune" if task.endswith("_tune") else "test"][0]
    assert model.requests[0][0].endswith(first.get("prompt") or first["prefix"])

    tracker = EvaluationTracker(output_path=str(tmp_path))
    tracker.general_config_tracker.log_experiment_args("scripted", "", None, None, False)
    samples = results.pop("samples")
    tracker.save_results_aggregated(results, samples)
    tracker.save_results_samples(task, samples[task])
    scanned = scan(next(tmp_path.rglob("samples_*.jsonl")))
    assert (scanned.total, scanned.looping) == (4, 1)
    assert scanned.wasted_share == pytest.approx(metrics["wasted_share,none"])


def test_open_prompts_are_distinct_and_take_the_kinds_in_turn():
    splits = open_prompts()
    prompts = [row["prompt"] for split in splits.values() for row in split]
    assert len(set(prompts)) == len(prompts)
    assert len(splits["test"]) >= 200
    assert len(splits["tune"]) >= 60
    # White space at the end would be a token of its own, which base models continue badly.
    assert all(prompt == prompt.strip() for prompt in prompts)
    for split in splits.values():
        kinds = [row["kind"] for row in split]
        assert len(set(kinds[:8])) == 8
        assert kinds == kinds[:8] * (len(kinds) // 8)


def test_wikitext_is_split_by_article_and_spread_over_articles(data_dir):
    splits = wikitext_prefixes(data_dir)
    assert [row["article"] for row in splits["tune"]] == ["Title 0", "Title 4"] * 3
    assert [row["article"] for row in splits["test"]] == [
        f"Title {n}" for n in (1, 2, 3, 5, 6, 7)
    ] * 3
    assert splits["test"][0]["prefix"] == "Part 0 of 1, a well-known" + " word" * 26


def test_a_prompt_is_never_cut_to_make_room_for_the_budget(checkpoint):
    with pytest.raises(InputError, match="has room for"):
        run_task(stock(checkpoint(), max_length=280), "loops_open", limit=1)


@pytest.mark.parametrize(
    ("prompt", "reply", "degenerate"),
    [
        ("List birds.", Reply("1. Owl\n2. Jay\n3. Jay\n4. Jay\n5. Jay\nEnjoy!"), 1),
        ("List birds.", Reply('["Owl", "Jay", "Jay", "Jay", "Jay"]'), 1),
        ("List birds.", Reply("Owl, Jay, Tit, Jay, Jay, Jay, Jay"), 1),
        ("List birds.", Reply("1. Owl\n2. Jay\n3. Owl\n4. Tit"), 0),
        ("List birds.", Reply("".join(f"{n}. Bird {n}\n- Can fly\n" for n in range(1, 9))), 0),
        ("Say Jay 4 times.", Reply("1. Jay\n2. Jay\n3. Jay\n4. Jay"), 0),
        ("List birds.", Reply("1. Owl", repairs=("went back", "ended")), 1),
        ("List birds.", Reply("1. Owl", repairs=("went back",)), 0),
    ],
    ids=range(8),
)
def test_padding_and_failed_repairs_show_where_the_stuck_rate_does_not(prompt, reply, degenerate):
    metrics = score_reply(Prompt(prompt=prompt), reply)
    assert (metrics["stuck_rate"], metrics["degenerate_rate"]) == (0, degenerate)
