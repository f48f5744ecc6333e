"""Reading an answer as prose: its words, numbers, list items and conclusion."""

import re
import unicodedata
from collections import defaultdict
from decimal import Decimal

# Thai, Lao, Burmese, Khmer, kana and Han: scripts without spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# Korean has spaces, but its particles join the word before them.
_LETTER = rf"[^\W_{_UNSPACED}\uac00-\ud7af]"
# Compact JSON and code have marks where prose has spaces.
_WORD = re.compile(rf'[{_UNSPACED}]|[^\s"()<>={_UNSPACED}]+')
_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)"
_NUMBER = re.compile(
    rf"(?<!{_LETTER})(?:(?<![)\]-])-[$€£]?)?(?>{_DIGITS}(?:[.:/]\d+)*|(?<!\.)\.\d+)"
)
# "007" is a name rather than an amount, so it is matched as text.
_AMOUNT = re.compile(rf"-?(?!0\d){_DIGITS}(\.\d+)?")
_BEFORE_SMALL_DIGIT = re.compile("(?<=[0-9])(?=[²³¹⁰⁴-⁹₀-₉¼-¾⅐-⅞])")  # or 5² would become 52
_FRACTION = re.compile(r"\\[dt]?frac\{(\w+)\}\{(\w+)\}")
_ANNOUNCEMENT = re.compile(r'\\boxed\{|^#### (?=-?[\d,.]+$)|\banswer(?: is\b:?|:(?!")|$)', re.M)
_HEADING = re.compile(r"\A[\s#]*+answer:? *+\n")  # over the whole working, not over its result
# The article and the pronoun, which are no option's letter.
_ONE_LETTER_WORD = re.compile(
    r"(?:\ba|\bI|(?:^|(?<=[.!?] ))A)(?=['’]\w| +(?!(?:is|because|since|and|or)\b)\w)", re.M
)
_SENTENCE_END = re.compile(r"\n|(?<=[.!?])\s")

_INLINE_NUMBER = re.compile(r"(?<=\S) +(?=\d{1,3}[.)] )")
_MARKER = re.compile(r"[#*\s]*(?P<number>\(?\d{1,4}(?:[.):](?!\d)|、))|\s*(?P<bullet>[-*+•–|])")
_COMMA = re.compile(r"[,;、]")
_SHORT_ITEM_WORDS = 5


def count_words(text: str) -> int:
    """In a script without spaces, each character counts."""
    return sum(any(map(str.isalnum, word)) for word in _WORD.findall(text))


def mentions(text: str, wanted: str) -> bool:
    """Whether `wanted` is in `text` as whole words, or as a number of the same value."""
    return count_mentions(text, wanted) > 0


def count_mentions(text: str, wanted: str) -> int:
    text, wanted = _plain(text), _plain(wanted).strip() or wanted
    if _AMOUNT.fullmatch(wanted):
        return [*map(_value, _NUMBER.findall(text))].count(_value(wanted))
    pattern = r"\s+".join(map(re.escape, wanted.split()))
    if re.match(_LETTER, wanted[0]):
        pattern = rf"(?<!{_LETTER})" + r"(?<!\d[.,])" * wanted[0].isdigit() + pattern
    if re.match(_LETTER, wanted[-1]):
        pattern += r"(?![.,]?\d)" if wanted[-1].isdigit() else rf"(?!{_LETTER})"
    return len(re.findall(pattern, text))


def concludes(text: str, wanted: str) -> bool:
    """Whether `wanted` is in the sentence that announces the answer, or else in the last one."""
    if wanted.strip().casefold() in ("a", "i"):
        text = _ONE_LETTER_WORD.sub("", text)
    text, is_amount = _plain(text), _AMOUNT.fullmatch(_plain(wanted).strip())

    def sentences(part: str) -> list[str]:
        telling = r"\d" if is_amount else r"\w"
        return [said for said in _SENTENCE_END.split(part) if re.search(telling, said)]

    *before, last = _ANNOUNCEMENT.split(_HEADING.sub("", text))
    announced = sentences(last)[:1] if before else []
    conclusion = "".join(announced or sentences(text)[-1:])
    if is_amount:  # the terms of a sum are not its result
        conclusion = re.sub(r"\([^()]*\)", lambda m: "" if "=" in m[0] else m[0], conclusion)
        conclusion = conclusion.rpartition("=")[2]
    return mentions(conclusion, wanted)


def _plain(text: str) -> str:
    """Without differences of case, typography, Markdown emphasis and LaTeX."""
    text = _BEFORE_SMALL_DIGIT.sub(" ", text)
    text = unicodedata.normalize("NFKC", text).casefold().replace("**", "").replace("\r", "")
    for fancy, plain in (("−", "-"), ("’", "'"), ("\u2044", "/"), ("{,}", ","), ("\\%", "%")):
        text = text.replace(fancy, plain)
    return _FRACTION.sub(r"\1/\2", text)


def _value(number: str) -> Decimal | None:
    """None for a fraction, a time or a version."""
    digits = re.sub("[,$€£]", "", number)
    return Decimal(digits) if re.fullmatch(r"-?\d*\.?\d+", digits) else None


def count_items(text: str) -> int:
    """The distinct items of the longest kind of list: numbered, bulleted or bare."""
    lines = unicodedata.normalize("NFKC", text).splitlines()
    kinds: dict[str | None, set[str]] = defaultdict(set)
    for whole in lines:
        parts = _INLINE_NUMBER.split(whole)
        for line in parts if len(parts) > 2 else [whole]:
            marker = _MARKER.match(line)
            kind, said = (marker.lastgroup, line[marker.end() :]) if marker else (None, line)
            if kind is None and said.rstrip("* ").endswith(":"):
                continue  # a lead-in or a heading
            items = [said] if kind == "number" else _enumerated(said)
            kinds[kind].update(" ".join(re.findall(r"\w+", item.casefold())) for item in items)
    return max((len(items - {""}) for items in kinds.values()), default=0)


def _enumerated(line: str) -> list[str]:
    """The items of "Fruit: figs, pears, plums". A sentence with commas is one item."""
    items = _COMMA.split(line.rpartition(":")[2])
    short = sum(count_words(item) <= _SHORT_ITEM_WORDS for item in items)
    return items if len(items) > 2 and short > 0.8 * len(items) else [line]
