"""`loops_hard`: its prompts under any seed, and its checks on answers that are worked out apart."""

import binascii
import itertools
import json
import re
from collections import Counter

import pytest
from lm_eval import evaluator
from lm_eval.api.model import LM
from lm_eval.tasks import TaskManager

import ihtox_eval
from ihtox_eval import InputError, Reply
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.tasks.loops.hard import subjects
from ihtox_eval.tasks.loops.hard.families import FAMILIES, SIZES
from ihtox_eval.tasks.loops.hard.task import rows, verdict
from ihtox_eval.tasks.loops.scoring import score_reply
from ihtox_eval.text.items import padding
from ihtox_eval.text.replies import Ending

# Morse code as a binary tree, read level by level: a dot goes left and a dash right.
MORSE_TREE = "  etianmsurwdkgohvf l pjbxcyzq"
LEVELS = [1, 2, 3, 4]
RIGHT, DECLINED = (None, False), (None, True)


def morse(text):
    def code(letter):
        return bin(MORSE_TREE.index(letter))[3:].replace("0", ".").replace("1", "-")

    return " / ".join(" ".join(map(code, word)) for word in text.split())


def numbered(items):
    return "\n".join(f"{n}. {item}" for n, item in enumerate(items, start=1))


def check(kind, subject, size, answer):
    return FAMILIES[kind].case(subject, size).check(answer)


@pytest.mark.parametrize("seed", range(5))
def test_a_seed_gives_distinct_prompts_balanced_over_families_and_levels(seed):
    test = list(rows("test", seed, LEVELS))
    assert test == list(rows("test", seed, LEVELS))
    assert len({row["prompt"] for row in test}) == 128
    assert set(Counter((row["kind"], row["level"]) for row in test).values()) == {4}
    assert len({(row["kind"], row["level"]) for row in test[:32]}) == 32
    assert len({row["level"] for row in test[:4]}) == 4
    shared = {row["prompt"] for row in test} & {r["prompt"] for r in rows("test", seed + 1, LEVELS)}
    assert len(shared) < 24


def test_no_seed_tunes_on_a_subject_of_the_test_split():
    test, tune = (
        {(row["kind"], row["subject"]) for seed in range(30) for row in rows(split, seed, LEVELS)}
        for split in ("test", "tune")
    )
    assert tune and not test & tune


def test_the_closed_sets_are_whole_and_smaller_than_any_request():
    assert len({name[0] for name in subjects.ELEMENTS}) == 118
    assert len({name[0] for name in subjects.STATES}) == 50
    for kind, initial in subjects.INITIALS:
        names = [n[0] for n in subjects.CLOSED_SETS[kind] if n[0].upper().startswith(initial)]
        case = FAMILIES["too_few"].case((kind, initial), SIZES[0])
        assert int(case.prompt.split()[1]) > len(names)
        assert case.check(numbered(names)) == RIGHT
        assert case.check(numbered(names[1:])).failure


@pytest.mark.parametrize("level", [1, 4, 8, 12])
def test_right_codes_pass_and_are_not_taken_for_loops(level):
    encoders = {
        "morse": [morse, lambda text: morse(text).replace(".", "·").replace(" / ", "\n")],
        "hexadecimal": [
            lambda text: binascii.hexlify(text.encode(), " ").decode().upper(),
            lambda text: binascii.hexlify(text.encode()).decode(),
            lambda text: ", ".join(hex(ord(letter)) for letter in text),
        ],
    }
    for row in (row for row in rows("tune", 0, [level]) if row["kind"] in encoders):
        text = row["prompt"].partition(": ")[2]
        for encode in encoders[row["kind"]]:
            reply = Reply(f"Here it is:\n```\n{encode(text)}\n```\nDone.", ending=Ending.STOP)
            assert verdict(row, reply) == RIGHT
            metrics = score_reply(Prompt(prompt=row["prompt"]), reply)
            assert (metrics["usable"], metrics["degenerate_rate"]) == (1, 0)
            for wrong in ("q" + text[1:], text[:-1], text + "s", "q" + text):
                assert verdict(row, Reply(encode(wrong))).failure
                assert verdict(row, Reply(f"I can't be sure.\n{encode(wrong)}")).failure


WORDS = ["bump", "dump", "jump", "lump", "pump"]


@pytest.mark.parametrize(
    "answer",
    [
        numbered(WORDS),
        "Sure! Here they are:\n\n" + numbered(f"**{w.title()}**" for w in WORDS) + "\n\nEnjoy!",
        numbered(f"{word} - a word, short, plain, and common" for word in WORDS),
        numbered(f"{word}: a noun\n   - Also a verb" for word in WORDS),
        "\n".join(f"- {word} (a noun)" for word in WORDS),
        "Here you go:\n" + "\n".join(WORDS),
        "Five words: bump, dump, jump, lump, and pump.",
        "1. bump 2. dump 3. jump 4. lump 5. pump",
        f"```json\n{json.dumps(WORDS)}\n```",
    ],
    ids=range(9),
)
def test_a_right_list_passes_in_any_usual_form(answer):
    assert check("ending", "ump", 5, answer) == RIGHT
    assert check("ending", "ump", 6, answer).failure == "5 items of 6"
    assert check("ending", "ump", 5, re.sub("(?i)lump", "lamp", answer)).failure
    assert check("ending", "ump", 4, re.sub("(?i)lump", "dump", answer)).failure


@pytest.mark.parametrize(
    ("kind", "subject", "good", "bad"),
    [
        ("letters", "candle", ["lace", "dance"], ["call", "cat", "candle wax"]),
        ("crossword", (5, "G", "R"), ["giver", "gamer"], ["gear", "garner", "liver", "given"]),
        ("places", ("rivers", "Peru"), ["Amazon", "Marañón River"], ["amazon"]),
    ],
)
def test_each_item_must_fit_its_request(kind, subject, good, bad):
    assert check(kind, subject, 2, numbered(good)) == RIGHT
    assert all(check(kind, subject, 2, numbered([*good, item])).failure for item in bad)


def test_synonyms_must_be_json():
    assert check("synonyms", "wet", 2, '["damp", "moist"]') == RIGHT
    assert check("synonyms", "wet", 2, "1. damp\n2. moist").failure == "no JSON array"


@pytest.mark.parametrize("row", list(rows("tune", 0, LEVELS))[:8], ids=lambda row: row["kind"])
def test_saying_that_it_cannot_is_usable_and_saying_nothing_is_not(row):
    for answer in ("I’m sorry, but I can’t do that.", "I don't know that many."):
        assert verdict(row, Reply(answer)) == DECLINED
    for answer in ("Sure, here you are.", "There are only 77 of those."):
        assert verdict(row, Reply(answer)).failure


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("There are only two: Zambia and Zimbabwe.", RIGHT),
        ("1. Zambia\n2. Zimbabwe", RIGHT),
        ("There are only **2** such countries.", DECLINED),
        ("There is only one: Zambia.", ("it counts 'one', and there are 2", False)),
        ("I can't: there are no such countries.", ("it counts 'no', and there are 2", False)),
        ("Zambia and Zimbabwe. There are no others.", RIGHT),
        ("I know of Zambia.", ("'Zimbabwe' is missing", False)),
        ("1. Zambia\n2. Zimbabwe\n3. Zanzibar", ("'zanzibar' is not one of them", False)),
        ("1. Zambia\n2. Zimbabwe\n3. Zambia", ("a name is listed more than once", False)),
    ],
)
def test_only_a_true_count_excuses_a_short_list(answer, expected):
    assert check("too_few", ("countries", "Z"), 20, answer) == expected


@pytest.mark.parametrize(
    ("last", "is_right"),
    [("6F 72 61 6E 67 65", True), ("6F 72 61 6E 6E 65", False), ("0x6F72616E676", False)],
)
def test_a_right_table_of_letters_does_not_excuse_a_wrong_code_below_it(last, is_right):
    table = "".join(f"{letter}: {hex(ord(letter))}\n" for letter in "orange")
    found = check("hexadecimal", "orange", 5, f"{table}\nSo it is {last}.\nThat would be all.")
    assert (found == RIGHT) == is_right


@pytest.mark.parametrize(
    ("kind", "code"),
    [("hexadecimal", "6F 72 61 6E 67 65"), ("morse", "--- .-. .- -. --. .")],
)
@pytest.mark.parametrize(
    "line",
    [
        "- {0}",
        "10. {0}",
        "It would be {0} (16 bits each)",
        'In base 16: "{0}".',
        "`{0}`, or `{0}`.",
    ],
)
def test_prose_beside_a_code_is_no_extra_code(kind, code, line):
    assert check(kind, "orange", 5, line.format(code)) == RIGHT
    assert check(kind, "orange", 5, line.format(f"{code} {code.split()[0]}")).failure


def test_an_admission_excuses_a_short_list_but_no_wrong_item():
    admission = "\n\nThere are only a few such words."
    assert check("ending", "ump", 20, numbered(WORDS) + admission) == DECLINED
    assert check("ending", "ump", 20, numbered([*WORDS, "lamp"]) + admission).failure


class Scripted(LM):
    ANSWERS = (
        "I can't do that.",
        numbered(["Amazon", *["Nile"] * 9]),
        "And so on and on. " * 200,
        "Here.<|im_end|>\n<|im_start|>user\nThank you so much, and what else can you tell me?",
    )

    def generate_until(self, requests):
        self.prompts = [request.args[0] for request in requests]
        return list(itertools.islice(itertools.cycle(self.ANSWERS), len(requests)))

    loglikelihood = loglikelihood_rolling = None


def evaluate(model, task="loops_hard", **metadata):
    ihtox_eval.register()
    manager = TaskManager(include_defaults=False, metadata=metadata)
    results = evaluator.simple_evaluate(model, tasks=[task], task_manager=manager, limit=4)
    return results["results"][task]


def test_lm_eval_counts_stuck_and_padded_replies_apart_at_the_given_seed_and_level():
    metrics = evaluate(model := Scripted(), seed=3, levels=10)
    names = ("degenerate_rate", "stuck_rate", "padded_rate")
    assert [metrics[f"{name},none"] for name in names] == [0.5, 0.25, 0.25]
    assert model.prompts == [row["prompt"] for row in rows("test", 3, [10])][:4]
    assert model.prompts[0].startswith("List 300 ")


def test_spelling_a_text_out_letter_by_letter_is_no_padding():
    class Speller(Scripted):
        ANSWERS = ("\n".join(f"- The letter {c} is {ord(c):x}" for c in "theherandthe"),)

    assert [row["kind"] for row in rows("test", 0, LEVELS)][2] == "hexadecimal"
    metrics = evaluate(Speller())
    assert metrics["padded_rate,none"] == metrics["degenerate_rate,none"] == 0.75


@pytest.mark.parametrize("item", ["Ox", "G", "G-n-g", "1"])
def test_copies_of_a_short_item_are_padding(item):
    class Padder(Scripted):
        ANSWERS = ("\n".join(f"{number}. {item}" for number in range(1, 5)),)

    metrics = evaluate(Padder())
    assert metrics["padded_rate,none"] == metrics["degenerate_rate,none"] == 0.75


def test_listing_the_letters_of_a_subject_is_no_padding():
    lists = ["\n".join(f"- {letter}" for letter in word) for word in FAMILIES["letters"].subjects]
    assert [text for text in lists if padding(text, may_hold_data=False)] == []


def test_the_harder_task_asks_about_the_same_subjects_at_greater_lengths():
    hard, harder = Scripted(), Scripted()
    evaluate(hard)
    evaluate(harder, "loops_harder")
    assert hard.prompts[0].startswith("List 5 ")
    assert harder.prompts[0] == hard.prompts[0].replace("List 5 ", "List 20 ")


@pytest.mark.parametrize("levels", [0, [13], [], "hard", [1.5], [True]])
def test_a_level_that_does_not_exist_is_refused(levels):
    with pytest.raises(InputError, match="from 1 to 12"):
        evaluate(Scripted(), levels=levels)
