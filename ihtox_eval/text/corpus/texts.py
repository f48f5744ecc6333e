"""Streaming the texts of a corpus, one in memory at a time."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.io.data import dataset_source
from ihtox_eval.io.reading import source_name
from ihtox_eval.logs.fields import texts_at
from ihtox_eval.logs.lm_eval_samples import Filters
from ihtox_eval.logs.records import read_values
from ihtox_eval.logs.sources import LogFormat
from ihtox_eval.wire.values import ShapeError

DEFAULT_FIELD = "text"
_HAS_FIELDS = re.compile(r".*\.(json|jsonl|ndjson|csv|tsv)(\.gz)?", re.IGNORECASE)
_JSON_START = re.compile(r'[\s\[]*(\{\s*"[^"]*"\s*:|\{\s*$)')
_SNIFF_LINES = 5


def file_texts(paths: Sequence[Path], field: str | None = None) -> Iterator[str]:
    """The `field` of each JSON record or table row, and each line of plain text.

    A file has fields if its suffix says so or `field` is given.
    """
    # Check every path first, since counting the earlier files can take hours.
    for path in paths:
        if str(path) != "-" and (not path.exists() or path.is_dir()):
            raise InputError(f"{path} is not a file. Name the corpus's files, such as DIR/*.jsonl.")
    for path, times in Counter(path.resolve() for path in paths).items():
        if times > 1:
            raise InputError(f"{path} is given {times} times. Name each file once.")
    return _texts_of_all(paths, field)


def _texts_of_all(paths: Sequence[Path], field: str | None) -> Iterator[str]:
    for path in paths:
        with closing(Filters()) as filters:
            yield from _texts_of(path, field, filters)


def _texts_of(path: Path, field: str | None, filters: Filters) -> Iterator[str]:
    has_fields = field is not None or bool(_HAS_FIELDS.fullmatch(path.name))
    field = field or DEFAULT_FIELD if has_fields else None
    _, values = read_values(path, LogFormat.AUTO if has_fields else LogFormat.LINES, field)
    for index, (line, value, *_) in enumerate(values):
        try:
            if isinstance(value, ShapeError):
                raise value
            if not has_fields and index < _SNIFF_LINES and _JSON_START.match(value):
                raise ShapeError(
                    "this looks like JSON, whose keys and escapes would count as words"
                )
            texts = [value] if field is None else texts_at(value, field)
        except ShapeError as error:
            raise InputError(
                f"{source_name(path)}, line {line}: {error}. "
                "Name the field that holds the text with --field, or mend the line."
            ) from error
        if not filters.is_repeat(value, texts):
            yield from texts


def dataset_texts(
    name: str,
    config: str | None = None,
    split: str = "train",
    field: str | None = None,
    data_dir: Path | None = None,
) -> Iterator[str]:
    """The `field` of each row of a data set: on the hub, under `data_dir`, or a folder."""
    from datasets import load_dataset

    source = dataset_source(str(Path(name).absolute()) if Path(name).is_dir() else name, data_dir)
    rows = 0
    try:
        for row in load_dataset(source, config, split=split, streaming=True):
            yield from texts_at(row, field or DEFAULT_FIELD)
            rows += 1
    except ShapeError as error:
        raise InputError(
            f"{name}, row {rows + 1:,}: {error}. Name the field that holds the text with --field."
        ) from error
    except Exception as error:  # each file format and file system has errors of its own
        cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        remedy = "Check its files and the connection" if rows else "Check --config and --split"
        raise InputError(f"Cannot stream {name} after {rows:,} rows: {cause}. {remedy}.") from error
