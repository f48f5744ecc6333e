"""The documents of the loop tasks. Each function returns a "test" and a "tune" split."""

import itertools
import json
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from ihtox_eval.io.data import WIKITEXT, dataset_source
from ihtox_eval.prompts.prompt import Prompt

from . import asked

PREFIX_WORDS = 32
# A prefix comes from a paragraph that goes on, so that there is something to continue.
MIN_PARAGRAPH_WORDS = 64
TUNE_EVERY = 4
SIZES = {"test": 256, "tune": 64}

Splits = dict[str, list[dict[str, Any]]]


def open_prompts(_data_dir: str | None = None) -> Splits:
    return _own_prompts("open")


def checked_prompts(_data_dir: str | None = None) -> Splits:
    return _own_prompts("checked")


def asked_prompts(_data_dir: str | None = None) -> Splits:
    return {split: [_row(kind, p) for kind, p, _ in asked.cases(split)] for split in asked.SIZES}


def _own_prompts(name: str) -> Splits:
    """The project's own prompts. The files take the kinds in turn, so `--limit` stays balanced."""
    splits = {}
    for split in SIZES:
        lines = files(__package__).joinpath(f"{name}_{split}.jsonl").read_text("utf-8").splitlines()
        splits[split] = [_row(row.pop("kind"), Prompt(**row)) for row in map(json.loads, lines)]
    return splits


def _row(kind: str, prompt: Prompt) -> dict[str, Any]:
    return {"kind": kind, "prompt": prompt.prompt, "row": prompt.to_json()}


def wikitext_prefixes(data_dir: str | None = None) -> Splits:
    """Starts of paragraphs from WikiText-2's test articles; every fourth article is for tuning."""
    import datasets  # not at the top, since the other tasks run in the slim install

    folder = Path(str(data_dir)) if data_dir else None
    source = dataset_source(WIKITEXT, folder)
    pages = list(datasets.load_dataset(source, "wikitext-2-raw-v1", split="test")["page"])
    articles = {
        "test": [page for index, page in enumerate(pages) if index % TUNE_EVERY],
        "tune": pages[::TUNE_EVERY],
    }
    return {split: _in_turn(articles[split])[:size] for split, size in SIZES.items()}


def _in_turn(pages: Sequence[str]) -> list[dict[str, str]]:
    """One prefix from each article, then a second from each, so that `--limit` spans articles."""
    rounds = itertools.zip_longest(*map(_prefixes, pages))
    return [document for documents in rounds for document in documents if document]


def _prefixes(page: str) -> list[dict[str, str]]:
    title, *paragraphs = (_plain(line) for line in page.strip().split("\n"))
    return [
        {"article": title.strip("= "), "prefix": " ".join(words[:PREFIX_WORDS])}
        for words in map(str.split, paragraphs)
        if len(words) >= MIN_PARAGRAPH_WORDS
    ]


def _plain(line: str) -> str:
    from lm_eval.tasks.wikitext.preprocess_wikitext import wikitext_detokenizer

    # Line by line, or one unpaired quotation mark would shift the spaces in the rest of the page.
    return re.sub(r" ([,.;:!?%])(?= |$)", r"\1", wikitext_detokenizer({"page": line}))
