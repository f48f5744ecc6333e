"""The documents of the loop tasks. Each function returns a "test" and a "tune" split."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import datasets
from lm_eval.tasks.wikitext.preprocess_wikitext import wikitext_detokenizer

from ihtox_eval.io.data import WIKITEXT, dataset_source
from ihtox_eval.prompts.prompt import Prompt

from . import asked

PREFIX_WORDS = 32
# A prefix comes from a paragraph that goes on, so that there is something to continue.
MIN_PARAGRAPH_WORDS = 64
TUNE_EVERY = 4
SIZES = {"test": 256, "tune": 64}


def prompt_of(doc: Mapping[str, Any]) -> Prompt:
    """A document's whole prompt, with its checks."""
    return Prompt.model_validate_json(doc["row"]) if "row" in doc else Prompt(prompt=doc["prefix"])


def open_prompts(**_metadata: object) -> datasets.DatasetDict:
    return _own_prompts("open")


def checked_prompts(**_metadata: object) -> datasets.DatasetDict:
    return _own_prompts("checked")


def asked_prompts(**_metadata: object) -> datasets.DatasetDict:
    def documents(split: str) -> list[dict[str, str | None]]:
        cases = asked.cases(split)
        return [{"kind": kind, "prompt": p.prompt, "row": p.to_json()} for kind, p, _ in cases]

    return datasets.DatasetDict({s: datasets.Dataset.from_list(documents(s)) for s in asked.SIZES})


def _own_prompts(name: str) -> datasets.DatasetDict:
    """The project's own prompts. The files take the kinds in turn, so `--limit` stays balanced."""
    splits = {}
    for split in ("test", "tune"):
        lines = files(__package__).joinpath(f"{name}_{split}.jsonl").read_text("utf-8").splitlines()
        documents = [
            {"kind": row.pop("kind"), "prompt": row["prompt"], "row": Prompt(**row).to_json()}
            for row in map(json.loads, lines)
        ]
        splits[split] = datasets.Dataset.from_list(documents)
    return datasets.DatasetDict(splits)


def wikitext_prefixes(data_dir: str | None = None, **_metadata: object) -> datasets.DatasetDict:
    """Starts of paragraphs from WikiText-2's test articles; every fourth article is for tuning."""
    folder = Path(str(data_dir)) if data_dir else None
    source = dataset_source(WIKITEXT, folder)
    pages = list(datasets.load_dataset(source, "wikitext-2-raw-v1", split="test")["page"])
    articles = {
        "test": [page for index, page in enumerate(pages) if index % TUNE_EVERY],
        "tune": pages[::TUNE_EVERY],
    }
    return datasets.DatasetDict(
        {
            split: datasets.Dataset.from_list(_in_turn(articles[split])[:size])
            for split, size in SIZES.items()
        }
    )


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
    # Line by line, or one unpaired quotation mark would shift the spaces in the rest of the page.
    return re.sub(r" ([,.;:!?%])(?= |$)", r"\1", wikitext_detokenizer({"page": line}))
