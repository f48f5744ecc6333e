"""What a request says about how regular its right answer may be."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from ihtox_eval.text.items import LIST_MARKER, words_of
from ihtox_eval.text.watching.counts import MAX_COUNT, Counts, counts_in

Request = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]
"""A prompt, the body of an OpenAI-style request, or its messages."""

MIN_ROWS = 8
"""Fewer lines in a row are instructions, and not a list to work through."""
_READ = 40_000  # characters at each end of a long request, where its instructions stand
_SCHEMAS = ("response_format", "tools", "json_schema", "guided_json", "structured_outputs")
_ATTACHED = ("image_url", "input_audio", "video_url", "file")
_NO_TEXT = ("role", "id", "tool_call_id", "type", *_ATTACHED)
_QUOTED = re.compile(r"""(?<!\w)["'“„«‘「『`][^"“”«»「」`\n]{1,400}["'”“»’」』`]""")
_SPECIAL_TOKEN = re.compile(r"<\|[^<>|\n]{1,40}\|>")
_BLOCK = re.compile(r"(?:^\S.*\n?)+", re.M)
_SENTENCE = re.compile(r"[^\n.!?。！？]+")
_NUMBER = re.compile(r"\d+")


class Asked:
    """Nothing is worked out until a reply looks stuck, so a healthy one costs no time here."""

    def __init__(self, said: Any = "", schemas: Any = None) -> None:
        self._said, self._schemas = said, schemas

    @classmethod
    def of(cls, request: "Request | Self") -> Self:
        if isinstance(request, cls):
            return request
        if isinstance(request, Mapping):
            said = [request.get(name) for name in ("system", "messages", "prompt")]
            return cls(said, {name: request[name] for name in _SCHEMAS if request.get(name)})
        return cls(request)

    @cached_property
    def text(self) -> str:
        """All that the model may be quoting, with the arguments and results of earlier calls."""
        found = (v for _, v in _leaves(self._said, _NO_TEXT) if isinstance(v, str))
        return "\n\n".join(found)

    @property
    def has_schema(self) -> bool:
        """Whether the text of the reply is held to one."""
        return any(key == "required" for key, _ in _leaves(self._schemas, ("tools",)))

    @cached_property
    def counts(self) -> Counts:
        """With the bounds of its schemas, and the numbers in their descriptions."""
        leaves = _leaves(self._schemas)
        bounds = [(str(k), min(v, MAX_COUNT)) for k, v in leaves if type(v) is int]
        least = max((v for k, v in bounds if k in ("minItems", "minProperties")), default=0)
        most = max((v for k, v in bounds if k.endswith(("Items", "Properties"))), default=0)
        # Most tools are not called, so their descriptions set no count that a reply must reach.
        own, of_format, of_all = (
            counts_in(text) for text in (self._sample, self._notes(["tools"]), self._notes([]))
        )
        stated = max(own.stated, of_format.stated, least)
        return own._replace(stated=stated, possible=max(own.possible, of_all.possible, most))

    def _notes(self, skipped: Sequence[str]) -> str:
        leaves = _leaves(self._schemas, skipped)
        return "\n".join(v for k, v in leaves if k == "description" and isinstance(v, str))[:_READ]

    @cached_property
    def has_attachment(self) -> bool:
        """Whether it holds an image, a recording or a file, whose rows we cannot count."""
        return any(key == "type" and value in _ATTACHED for key, value in _leaves(self._said))

    @cached_property
    def copies(self) -> int:
        """How often it holds its most frequent line or sentence, whatever the numbers in that."""
        sentences = _SENTENCE.findall(_NUMBER.sub("0", self._sample))
        found = Counter(s.strip() for s in sentences if any(map(str.isalpha, s)))
        return self._scaled(max(found.values(), default=0))

    @cached_property
    def rows(self) -> int:
        """The length of the list that it holds, or 0."""
        blocks = [len(block.splitlines()) for block in _BLOCK.findall(self._sample)]
        rows = max(len(LIST_MARKER.findall(self._sample)), self._sample.count("{"), *blocks, 0)
        rows = self._scaled(rows) if rows >= MIN_ROWS else 0
        return max(rows, self.copies if self.copies > 2 else 0)

    @property
    def count(self) -> int:
        """A list with fewer items may lack some that were asked for."""
        return max(self.counts.stated, self.rows)

    @property
    def invites_copies(self) -> bool:
        """Whether a right answer may well list one item again and again."""
        return bool(self.rows) or self.counts.times > 2

    @cached_property
    def items(self) -> int:
        """The most lines, sentences or values that it can hold, however they are set apart."""
        marks = ("\n", "\\n", ".", ",", ";", "\t", "。", "、", "，")
        return max(map(self.text.count, marks)) + 1

    @cached_property
    def words(self) -> int:
        return self._scaled(len(words_of(self._sample)))

    def has_words(self, words: Sequence[str]) -> bool:
        return self._vocabulary.issuperset(words)

    def has_phrase(self, words: Sequence[str]) -> bool:
        return f" {' '.join(words)} " in self._plain

    def has_in_quotes(self, words: Sequence[str]) -> bool:
        """Whether it sets these words apart, as it would a text that is to be repeated."""
        return bool(words) and any(quoted.issuperset(words) for quoted in self._quotations)

    @cached_property
    def _quotations(self) -> list[set[str]]:
        return [set(words_of(quoted)) for quoted in _QUOTED.findall(self._sample)]

    @cached_property
    def _plain(self) -> str:
        return f" {' '.join(words_of(self._sample))} "

    @cached_property
    def _vocabulary(self) -> set[str]:
        return set(self._plain.split())

    @cached_property
    def _sample(self) -> str:
        text = self.text
        text = text if len(text) <= 2 * _READ else f"{text[:_READ]}\n\n{text[-_READ:]}"
        return _SPECIAL_TOKEN.sub("\n\n", text.replace("\\n", "\n"))

    def _scaled(self, count: int) -> int:
        """From the sample to the whole text."""
        return count * max(round(len(self.text) / (2 * _READ)), 1)


def _leaves(value: Any, skipped: Sequence[str] = ()) -> Iterator[tuple[object, Any]]:
    """Each text and number in parsed JSON, in order, after the key that it stands under."""
    waiting: list[tuple[object, Any]] = [(None, value)]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, list | tuple):
            waiting += [(key, item) for item in reversed(value)]
        elif not isinstance(value, str) and isinstance(value, Mapping):
            waiting += reversed([pair for pair in value.items() if pair[0] not in skipped])
        else:
            yield key, value
