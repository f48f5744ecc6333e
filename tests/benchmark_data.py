"""A tiny data folder in the hub's schemas. Every row is model-written for these tests."""

import gzip
import json
import os
from pathlib import Path

import pytest

SUBJECTS = [
    *("biology", "business", "chemistry", "computer science", "economics", "engineering"),
    *("health", "history", "law", "math", "other", "philosophy", "physics", "psychology"),
]
ADD = {
    "task_id": "Tiny/0",
    "prompt": 'from typing import List\n\n\ndef total(xs: List[int]) -> int:\n    """Add up."""\n',
    "entry_point": "total",
    "canonical_solution": "    return sum(xs)\n",
    "contract": "",
    "base_input": [[[1, 2]], [[5]]],
    "plus_input": [[[]], [[-1, 4]]],
    "atol": 0,
}


def real_data():
    folder = os.environ.get("IHTOX_DATA_DIR")
    if not folder:
        pytest.skip("needs the real benchmark data: set IHTOX_DATA_DIR")
    return Path(folder)


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = "".join(json.dumps(row) + "\n" for row in rows).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def _write_dataset(folder, config, splits):
    for split, rows in splits.items():
        write_rows(folder / f"{split}.jsonl", rows)
    files = [{"split": split, "path": f"{split}.jsonl"} for split in splits]
    card = json.dumps({"configs": [{"config_name": config, "data_files": files}]})
    (folder / "README.md").write_text(f"---\n{card}\n---\n")


def arc_row(i):
    return {
        "id": f"{'North' if i % 4 else 'South'}_{i}",
        "question": f"How many legs do {i} birds have?",
        "choices": {"text": [f"about {2 * i}", f"about {2 * i + 1}"], "label": ["A", "B"]},
        "answerKey": "A",
    }


def _mmlu_row(subject, i):
    return {
        "question_id": SUBJECTS.index(subject) * 10 + i,
        "question": f"In {subject}, what is {i} + 1?",
        "options": [str(i), str(i + 1)],
        "answer": "B",
        "answer_index": 1,
        "cot_content": "A: Let's think step by step. The answer is (B).",
        "category": subject,
        "src": "tiny",
    }


def _article(i):
    paragraph = " ".join(f"River {i} passes mill {mill} ." for mill in range(40 + i))
    return {"page": f" = River {i} = \n \n {paragraph} \n"}


def write_tiny_data(folder):
    arc = [arc_row(i) for i in range(32)]
    arc_splits = {"train": arc[:2], "validation": arc[:2], "test": arc}
    _write_dataset(folder / "allenai/ai2_arc", "ARC-Challenge", arc_splits)
    mmlu_splits = {
        "validation": [_mmlu_row(subject, i) for subject in SUBJECTS for i in range(5)],
        "test": [_mmlu_row(subject, i) for subject in SUBJECTS for i in (5, 6)],
    }
    _write_dataset(folder / "TIGER-Lab/MMLU-Pro", "default", mmlu_splits)
    articles = dict.fromkeys(("train", "validation", "test"), tuple(map(_article, range(4))))
    _write_dataset(folder / "EleutherAI/wikitext_document_level", "wikitext-2-raw-v1", articles)
    write_rows(folder / "evalplus/HumanEvalPlus.jsonl.gz", [ADD])
    return folder
