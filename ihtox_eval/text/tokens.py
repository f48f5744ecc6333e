"""The words that a tokenizer writes as one token after a space, as in the repetition tasks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ihtox_eval.errors import InputError
from ihtox_eval.text.wordlists import normalize_item


def load_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        where = "in that folder" if Path(name).is_dir() else "on the hub or in its cache"
        raise InputError(
            f"No tokenizer {name!r} could be loaded {where}. Give a model's name or folder."
        ) from error


def encode(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """Each text's own tokens, however long it is."""
    encoded = tokenizer(list(texts), add_special_tokens=False, truncation=False, verbose=False)
    return list(encoded["input_ids"])


def single_tokens(tokenizer: Any, words: Sequence[str]) -> dict[str, int]:
    """Those of `words` that are one known token after a space, with that token."""
    # SentencePiece tokenizers add a space of their own at the start, so count after another word.
    lead, *encoded = encode(tokenizer, ["a", *(f"a {word}" for word in words)])
    return {
        word: ids[-1]
        for word, ids in zip(words, encoded, strict=True)
        if ids[:-1] == lead and ids[-1] != tokenizer.unk_token_id
    }


def token_words(tokenizer: Any) -> dict[str, int]:
    """Every token that starts a word and can stand in a word list, by its text."""
    tokens = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids))
    texts = tokenizer.batch_decode([[t] for t in tokens], clean_up_tokenization_spaces=False)
    # U+FFFD is what part of a character decodes to.
    words = {normalize_item(text) for text in texts if "\ufffd" not in text}
    return single_tokens(tokenizer, sorted(word for word in words if word and word.isprintable()))
