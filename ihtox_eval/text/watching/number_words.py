"""Numbers that are written in words, in about 80 languages."""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress

from unicode_rbnf import RbnfEngine

_LANGUAGES = "en de fr es pt it nl pl ru uk cs sv tr el ro ar fa he hi id vi th ko ja zh"
_VALUES = (*range(2, 101), *range(200, 1001, 100))
# Of the other languages, short words for small numbers would match too much else.
_LARGE_VALUES = (*range(50, 100, 10), *range(100, 1001, 100))
# The library gives "one hundred", where people also write "a hundred" or "hundertmal".
_BARE = {
    100: "hundred hundreds hundert hundra ciento sută सौ trăm ร้อย مئة",
    1000: "thousand thousands tausend tusen тысяча тысячу тысяч тисяча тисячу हज़ार nghìn พัน هزار",
    12: "dozen dutzend douzaine docena dúzia dozzina",
}
# These are far more often other words, in English or in another of the languages.
_HOMOGRAPHS = {
    *("on", "bin", "due", "once", "sex", "sei", "firs", "mitt", "seize", "lima", "opt", "doze"),
    *("năm", "ba", "이", "사", "오", "구"),
}
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]+|[^\W\d_{_UNSPACED}](?:[^\W\d_{_UNSPACED}]|[\u0900-\u097f])*")
_JOINERS = frozenset(["and", "und", "y", "e", "et", "en", "i"])
_LONGEST_PHRASE = 3  # words, as in "cuarenta y cinco"
_TIMES = ("mal", "fach", "maal", "krát", "szor", "szer", "fold")  # endings, as in "hundertmal"
_HANGUL = re.compile("[\uac00-\ud7af]")


@functools.cache
def lexicon() -> dict[str, int]:
    """Each spelling without its spaces and hyphens, from Unicode's CLDR."""
    words = {word: value for value, bare in _BARE.items() for word in bare.split()}
    for language in RbnfEngine.get_supported_languages():
        engine, is_common = RbnfEngine.for_language(language), language in _LANGUAGES.split()
        for value in _VALUES if is_common else _LARGE_VALUES:
            with suppress(Exception):  # the rules of a few languages fail on some numbers
                for spelling in engine.format_number(value).text_by_ruleset.values():
                    word = "".join(_WORD.findall(spelling.casefold()))
                    if is_common or (len(word) > 3 and word not in words):
                        words[word] = max(value, words.get(word, 0))
    return {word: value for word, value in words.items() if word not in _HOMOGRAPHS}


def numbers_in_words(text: str) -> Iterator[tuple[int, int, int]]:
    """The value, start and end of each number. `text` is in lower case."""
    parts: list[tuple[int, int, int]] = []
    for part in _parts(text):
        if parts and text[parts[-1][2] : part[1]].strip(" -") not in ("", *_JOINERS):
            yield _sum(parts)
            parts = []
        parts.append(part)
    if parts:
        yield _sum(parts)


def _sum(parts: list[tuple[int, int, int]]) -> tuple[int, int, int]:
    """Of words in a row, such as two, hundred and fifty."""
    total = 0
    for value, _, _ in parts:
        total = total * value if total and value in (100, 1000) else total + value
    return total, parts[0][1], parts[-1][2]


def _parts(text: str) -> Iterator[tuple[int, int, int]]:
    known, words, index = lexicon(), list(_WORD.finditer(text)), 0
    while index < len(words):
        for count in range(min(_LONGEST_PHRASE, len(words) - index), 0, -1):
            start, end = words[index].start(), words[index + count - 1].end()
            if value := known.get(re.sub("[ 'ʼ’-]", "", text[start:end])):
                yield value, start, end
                break
        else:
            yield from _within(words[index])
        index += count


def _within(word: re.Match[str]) -> Iterator[tuple[int, int, int]]:
    """Numbers that make up a longer word, or stand anywhere in a script without spaces."""
    text, known, at, found = word[0], lexicon(), 0, []
    is_unspaced = bool(re.match(f"[{_UNSPACED}]", text))
    while at < len(text):
        sizes = range(min(len(text) - at, 24), 0 if is_unspaced else 1, -1)
        if size := next((n for n in sizes if text[at : at + n] in known), 0):
            found.append((known[text[at : at + size]], word.start() + at, word.start() + at + size))
        elif not is_unspaced:
            break
        at += size or 1
    # "Centre" is no hundred, but Korean joins any counter to its number.
    if at == len(text) or text[at:] in _TIMES or _HANGUL.match(text):
        yield from found
