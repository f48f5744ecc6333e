"""Replies that run away without a loop: into garbage, or on past their end token.

Every rule is meant to be sure, not complete. Nonsense with a plausible word order passes, since
only a language model could tell it from sense.
"""

import operator
import re
from collections import Counter
from itertools import compress, pairwise
from typing import Literal, NamedTuple

from ihtox_eval.text.replies import Ending, Reply

Kind = Literal["garbage", "past_end_token"]

_EXPLANATIONS: dict[Kind, tuple[str, str]] = {
    "garbage": ("into garbage", "the quantization, or else too high a temperature or penalty"),
    "past_end_token": ("past the end of the turn", "the chat template and its end token"),
}

_TAIL = 1500  # the characters in which garbage is looked for
_MIN_WORDS = 70
_MIN_TURN = 20  # characters, in the reply proper and in what follows it

_END_TOKENS = (
    r"\|(?:im_end|eot_id|eot|end|return|endoftext|end_of_text|end_of_turn|END_OF_TURN_TOKEN)\|",
    r"｜end▁of▁sentence｜|/s|eos|end_of_turn",
)
_START_TOKENS = (
    r"\|(?:im_start|start|start_header_id|header_start|start_of_role|system|user|assistant)\|",
    r"｜(?:User|Assistant)｜|start_of_turn",
    r"s(?: [^<>]{1,200})?",  # also the element of HTML and SSML that a later </s> closes
)
_TOKEN = re.compile(f"<(?:(?P<end>{'|'.join(_END_TOKENS)})|{'|'.join(_START_TOKENS)})>")
_USERS_TOKEN = re.compile(r"<[|｜][Uu]ser[|｜]>|<[^>]+>user\b")
_NEXT_TURN = re.compile(r"[\n<A-Z]| ?\[INST")
_ANY_TOKEN = re.compile(r"<[^<>\s]{1,40}>|\s")
# A server that drops special tokens leaves the names of the roles.
_BARE_ROLE = re.compile(r"(?:^|(?<=[.!?]))(?:system|user|assistant|model)\n", re.M)
_BARE_TURNS = re.compile(
    r"(?<=[.!?])assistant\n\n[A-Z]|(?:system\n[^`]{0,500}?)?user\n+[^\n]+ [^`]{1,2000}?"
    r"(?<=[\n.!?])(?:assistant|model)\n"
)
_LABEL = re.compile(
    r"^(?:### )?(?:(?P<user>user|human|instruction)|assistant|response):", re.M | re.I
)
_INTRODUCES_DIALOGUE = re.compile(r"dialog|conversation|chat|example|script|:\W*\Z|^#", re.I | re.M)

_UNUSED_TOKEN = re.compile(r"<(?:unused\d+|\|reserved_special_token_\d+\|)>")
# The first entries of a byte-level vocabulary, which a model picks when its logits are not numbers.
_LOW_TOKENS = re.compile(r"[!-`]{200}")
_CLAUSE_ENDS = (". ", ", ", ": ", "; ", "\n", "|", "\t")
_LATIN_WORD = re.compile(r"[A-Za-z]{2,}")
_FUSED_WORDS = re.compile(r"[a-z][A-Z]")
_AFTER_ARTICLE = re.compile(r" the (of|to|a|an|by|at|are|was|be|which|that|it|but|also|will) ")
_SCRIPTS = {
    "latin": "A-Za-z",
    "cyrillic": "\u0400-\u04ff",
    "hebrew": "\u05d0-\u05ea",
    "arabic": "\u0620-\u064a",
    "indic": "\u0900-\u0dff",
    "thai": "\u0e01-\u0e4e",
    "chinese_or_japanese": "\u3041-\u30ff\u4e00-\u9fff",
    "korean": "\uac00-\ud7a3",
}
_SCRIPT_RUN = re.compile("|".join(f"(?P<{name}>[{codes}]+)" for name, codes in _SCRIPTS.items()))


class Derailed(NamedTuple):
    kind: Kind
    start: int
    """In the reply's `whole_text`: where it should have ended, or where garbage was looked for."""
    reason: str


def derailed(reply: Reply) -> Derailed | None:
    """How a finished reply left the rails, if it did. It may be stuck in a loop as well."""
    if (end := _end_of_turn(reply.text, reply.ending)) is not None:
        start = end + (len(reply.reasoning) + 1 if reply.reasoning else 0)
        return Derailed("past_end_token", start, "It writes on after the end of its turn.")
    whole = reply.whole_text
    if reason := _garbage(whole[-_TAIL:], reply.ending):
        return Derailed("garbage", max(len(whole) - _TAIL, 0), reason)
    return None


def explain(replies: str, kind: Kind) -> str:
    """What happened to `replies`, such as "3 outputs", and the likely cause."""
    where, cause = _EXPLANATIONS[kind]
    return f"{replies} derailed {where}, which no token limit cures. The likely cause is {cause}."


def _end_of_turn(text: str, ending: Ending) -> int | None:
    """Where the model's turn ended, if more follows.

    Only the first sign counts. A text that explains chat templates quotes that one, and a text
    that begins with its prompt has nothing before it.
    """
    if token := _TOKEN.search(text):
        at, rest = token.start(), text[token.end() : token.end() + _TAIL]
        is_mentioned = text.endswith((" ", '"', "'", "*"), 0, at) and not _NEXT_TURN.match(rest)
        if is_mentioned or _is_code(text, at) or len(_ANY_TOKEN.sub("", rest)) < _MIN_TURN:
            return None
        if token["end"]:
            # gpt-oss ends its reasoning so, and then starts its answer.
            return None if rest.startswith("<|start|>assistant") else at
        return at if _USERS_TOKEN.match(text, at) and _follows_answer(text, at) else None
    if ("assistant\n" in text or "\nmodel\n" in text) and (role := _BARE_ROLE.search(text)):
        at = role.start()
        return at if _BARE_TURNS.match(text, at) and _follows_answer(text, at) else None
    # A model that stopped by itself was probably asked for a dialogue.
    if ending is Ending.LENGTH and (label := _LABEL.search(text, 0, 4 * _TAIL)) and label["user"]:
        at, answer = label.start(), _LABEL.search(text, label.end())
        is_announced = _INTRODUCES_DIALOGUE.search(text[max(at - 200, 0) : at])
        if answer and not answer["user"] and _follows_answer(text, at) and not is_announced:
            return at
    return None


def _follows_answer(text: str, at: int) -> bool:
    before = text[:at].rstrip(" \n*")
    return len(before) >= _MIN_TURN and before[-1] not in ":\"'" and not _is_code(text, at)


def _is_code(text: str, at: int) -> bool:
    """Whether a fence or a backtick is open."""
    line = text.rfind("\n", 0, at) + 1
    return bool(text.count("```", 0, at) % 2 or text.count("`", line, at) % 2)


def _garbage(tail: str, ending: Ending) -> str | None:
    """Why the end of a text is garbage. Cheap tests come first, and clear most texts."""
    if len(_UNUSED_TOKEN.findall(tail)) >= 3:
        return "It writes tokens that the model was never trained to write."
    if (
        _LOW_TOKENS.fullmatch(noise := tail[-200:])
        and len({c for c in noise if not c.isalnum()}) >= 15
    ):
        return "It ends in random symbols."
    if tail.count("\ufffd") >= 2 and 8 * sum(map(tail.count, "!?*")) > len(tail):
        return "It is full of stray punctuation, and of bytes that make no character."
    if not tail.isascii() and _mixes_scripts(tail):
        return "Its words are made of pieces from many scripts."
    if (spaces := tail.count(" ")) < _MIN_WORDS:
        return None
    if _is_word_salad(tail, spaces, ending):
        return "It ends in ever new words, with no sentences."
    misplaced = _AFTER_ARTICLE.findall(tail)
    is_english_soup = len(misplaced) >= 4 and len(set(misplaced)) >= 3
    if is_english_soup or (len(tail) < 4.7 * spaces and _is_word_soup(tail.split())):
        return "It ends in common words, in no order."
    return None


def _mixes_scripts(tail: str) -> bool:
    """A sound text may have foreign words in it, but they all touch the one script around them."""
    if len(tail) - len(tail.encode("ascii", "ignore")) < 30:
        return False
    runs = pairwise(_SCRIPT_RUN.finditer(tail))
    joints = [frozenset((a.lastgroup, b.lastgroup)) for a, b in runs if a.end() == b.start()]
    return len(joints) >= 8 and len(set(joints)) >= 4 and not frozenset.intersection(*joints)


def _is_word_salad(tail: str, spaces: int, ending: Ending) -> bool:
    """Hardly any punctuation, and hardly any word twice: any language repeats its short words."""
    clauses = sum(map(tail.count, _CLAUSE_ENDS))
    # A list of words that was asked for comes to an end.
    is_endless = ending is Ending.LENGTH and 20 * clauses < spaces
    if not (is_endless or (6 * clauses < spaces and len(tail) > 7.5 * spaces)):
        return False
    # Some other scripts do without punctuation.
    words = _LATIN_WORD.findall(tail)
    is_all_words = sum(map(len, words)) > 0.6 * len(tail) and len(words) > 0.8 * spaces
    if not is_all_words or len(set(words)) < 0.92 * len(words):
        return False
    # Random tokens make some words likeThis, and a list of identifiers many.
    fused = sum(1 for word in words if _FUSED_WORDS.search(word))
    return is_endless or 0.03 * len(words) < fused < 0.35 * len(words)


def _is_word_soup(words: list[str]) -> bool:
    """A few words make up most of it, and follow themselves about as often as chance has it."""
    doubles = compress(words, map(operator.eq, words, words[1:]))
    doubled = [word for word in doubles if len(word) > 1 and word.isalpha() and word.islower()]
    if len(doubled) < 5 or len(set(doubled)) < 3:
        return False
    counts = Counter(word for word in words if word.isalpha())
    commonest = sum(count for _, count in counts.most_common(10))
    phrases = set(zip(words, words[1:], words[2:], strict=False))
    # Labels, notes and colours have few words in all, and songs repeat whole phrases.
    return len(counts) >= 25 and commonest > 0.45 * len(words) and len(phrases) > 0.8 * len(words)
