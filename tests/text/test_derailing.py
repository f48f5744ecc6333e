"""Garbage, and writing on past the end token. The texts are model-written or drawn at random."""

import base64
import random
import string

import pytest

from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.tasks.loops.scoring import score_reply
from ihtox_eval.text.derailing import derailed
from ihtox_eval.text.replies import Ending, Reply

ANSWER = "The capital of Australia is Canberra."
QUESTION, NEXT = "And what about New Zealand?", "That would be Wellington, on the North Island."
DRAW = random.Random(0)
ENGLISH = "the of and to a in is that for it as with on be by at this or from an are not but which"
GERMAN = "der die und in den von zu das mit sich des auf für ist im dem nicht ein eine als auch es"


def kind(text, ending=Ending.LENGTH):
    found = derailed(Reply(text, ending=ending))
    return found and found.kind


def word(letters=string.ascii_lowercase):
    return "".join(DRAW.choices(letters, k=DRAW.randint(3, 8)))


def soup(common):
    words = [*common.split(), *(word() for _ in range(15))]
    return " ".join(DRAW.choices(words, [1 / n for n in range(1, len(words) + 1)], k=400))


@pytest.mark.parametrize(
    "rest",
    [
        f"<|im_end|>\n<|im_start|>user\n{QUESTION}",
        f"<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n{NEXT}",
        f"<end_of_turn>\n<start_of_turn>user\n{QUESTION}",
        f"</s> [INST] {QUESTION} [/INST]",
        f"<|endoftext|>{NEXT}",
        f"<｜end▁of▁sentence｜><｜User｜>{QUESTION}",
        f"<|user|>\n{QUESTION}",
        f"assistant\n\n{NEXT}",
        f"user\n\n{QUESTION}assistant\n\n{NEXT}",
        f"User: {QUESTION}\nAssistant: {NEXT}",
        f"### Instruction:\n{QUESTION}\n\n### Response:\n{NEXT}",
    ],
)
def test_writing_on_is_found_where_the_turn_ended(rest):
    answer = ANSWER + "\n" * rest.startswith(("User", "#"))
    reply = Reply(answer + rest, "Let me think.", ending=Ending.LENGTH)
    found = derailed(reply)
    assert (found.kind, reply.whole_text[found.start :]) == ("past_end_token", rest)


GARBAGE = {
    "English soup": soup(ENGLISH),
    "German soup": soup(GERMAN),
    "tokens": " ".join(word() + DRAW.choice(["", "", "", word().title()]) for _ in range(200)),
    "scripts": "".join(
        word(DRAW.choice(["ab", "яж", "我的", "한국", "عر", " "])) for _ in range(60)
    ),
    "unused tokens": "".join(f"<unused{n}>" for n in (12, 7, 40, 3)),
    "symbols": "".join(map(chr, DRAW.choices(range(33, 73), k=300))),
    "broken bytes": " ".join(word() + word("!?* \ufffd") for _ in range(40)),
}


@pytest.mark.parametrize("ending", [Ending.LENGTH, Ending.STOP])
@pytest.mark.parametrize("name", GARBAGE)
def test_garbage_is_found_at_the_end(name, ending):
    assert kind(f"{ANSWER} {GARBAGE[name]}", ending) == "garbage"


SOUND = {
    "a last token": ANSWER + "<|im_end|>\n" + "<|endoftext|>" * 30,
    "a named token": f"Each turn ends with <|im_end|>, and then the next begins. {ANSWER}",
    "struck out in HTML": f'It cost <s class="old">$20</s>\n{ANSWER}',
    "a sentence in SSML": f'<speak><s xml:lang="en">{ANSWER}</s><s>{NEXT}</s></speak>',
    "a token as code": f"Stop at `<|eot_id|>`. {ANSWER}",
    "a token in JSON": f'{{"eos_token": "</s>", "note": "{ANSWER}"}}',
    "a fenced template": f"{ANSWER}\n```\nHi<|im_end|>\n<|im_start|>user\n{QUESTION}\n```",
    "a bare template": f"Here is how a turn looks:\n<|im_start|>user\n{QUESTION}<|im_end|>{NEXT}",
    "the prompt first": f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n{NEXT}",
    "the bare prompt first": f"user\n{QUESTION}\nassistant\n{NEXT}",
    "gpt-oss": f"{QUESTION}<|end|><|start|>assistant<|channel|>final<|message|>{NEXT}",
    "struck-out text": f"<s>Sydney</s> {ANSWER}",
    "a list of roles": f"There are three roles in all.\nsystem\nuser\nassistant\n{NEXT}",
    "a dialogue": f"Here is a short conversation.\n\nUser: {QUESTION}\nAssistant: {NEXT}",
    "base64": base64.b64encode(DRAW.randbytes(1500)).decode(),
    "base85": base64.b85encode(DRAW.randbytes(1500)).decode(),
    "hexadecimal": DRAW.randbytes(600).hex(" "),
    "DNA": "".join(DRAW.choices("ACGT", k=2000)),
    "moves": " ".join(DRAW.choices(["up", "down", "left", "right"], k=400)),
    "a table": "\n".join(f"| {word()} | {word()} | {word()} |" for _ in range(80)),
    "a path": " -> ".join(word() + word() for _ in range(300)),
    "a list": ", ".join(word() for _ in range(300)),
    "foreign words": "你好在俄语里是привет，在韩语里是안녕，在阿拉伯语里是مرحبا，在英语里是hello。"
    * 3,
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_reply_is_not_derailed_even_if_it_was_cut_off(name):
    assert kind(SOUND[name]) is None


@pytest.mark.parametrize(
    "text",
    [" ".join(word() for _ in range(300)), f"{ANSWER}\nUser: {QUESTION}\nAssistant: {NEXT}"],
    ids=["words", "dialogue"],
)
def test_what_may_have_been_asked_for_counts_only_if_it_never_ends(text):
    assert kind(text)
    assert not kind(text, Ending.STOP)


@pytest.mark.parametrize("ending", [Ending.LENGTH, Ending.STOP])
@pytest.mark.parametrize(("text", "garbage"), [(GARBAGE["symbols"], 1), (f"{ANSWER}</s>{NEXT}", 0)])
def test_the_loop_tasks_count_it_as_neither_usable_nor_cut_off(text, garbage, ending):
    metrics = score_reply(Prompt(prompt=QUESTION), Reply(text, ending=ending))
    names = "derailed", "garbage_rate", "usable", "cut_off_rate", "wrong_rate"
    assert [metrics[name] for name in names] == [1, garbage, 0, 0, 0]
