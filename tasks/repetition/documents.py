"""The seeded items of the repetition tasks, and the --metadata that changes them."""

import itertools
import random
import string
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ihtox_eval.errors import InputError
from ihtox_eval.text.wordlists import read_word_list

_WORDS = Path(__file__).parent / "words"
_SYMBOLS = "@#$%&*+=~^!?/<"
_DOCUMENTS = 64
MAX_PREFILL = 8


class Options(BaseModel):
    """Our keys of --metadata. lm-eval adds the model's arguments, so other keys are ignored."""

    model_config = ConfigDict(frozen=True, strict=True)

    seed: int = 0
    documents: int | None = Field(default=None, ge=1)
    words: str | list[str] | None = None  # a word list's path, or the words themselves
    prefill: int = Field(default=MAX_PREFILL, ge=0, le=MAX_PREFILL)
    tokens_per_copy: int | None = Field(default=None, ge=1)

    @classmethod
    def parse(cls, metadata: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(metadata)
        except ValidationError as error:
            raise InputError.from_validation("Bad --metadata", error) from None


def _kinds(vocabulary: str, words: str | list[str] | None) -> list[list[str]]:
    if words is None:
        if vocabulary != "mixed":
            return [read_word_list(_WORDS / f"{vocabulary}.txt")]
        # Not "a" or "i": they are letters already.
        common = [word for word in read_word_list(_WORDS / "common.txt") if len(word) > 1]
        return [common, list(string.ascii_lowercase), list(string.digits), list(_SYMBOLS)]
    if vocabulary != "mixed":
        raise InputError(
            f"The _{vocabulary} tasks have a fixed word list. Use your own `words` with the "
            "tasks that have no suffix, such as repetition_512."
        )
    given = read_word_list(Path(words).expanduser()) if isinstance(words, str) else words
    items = [" ".join(word.split()) for word in given]
    if not items or not all(items):
        raise InputError("`words` in --metadata must be a list of words, none of them empty.")
    return [list(dict.fromkeys(items))]


def choose_items(vocabulary: str, options: Options) -> list[str]:
    """Distinct items, with the kinds in turn so that any first few are balanced."""
    generator = random.Random(options.seed)
    kinds = [generator.sample(kind, len(kind)) for kind in _kinds(vocabulary, options.words)]
    items = [item for turn in itertools.zip_longest(*kinds) for item in turn if item is not None]
    count = options.documents or (_DOCUMENTS if options.words is None else len(items))
    if count > len(items):
        # The same prompt twice would shrink the standard error without adding evidence.
        raise InputError(
            f"{count} documents need as many distinct items, and the vocabulary has "
            f"{len(items)}. Ask for fewer, or give a longer list as `words`."
        )
    return items[:count]
