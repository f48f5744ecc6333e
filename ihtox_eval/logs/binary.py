"""The records of files that are not text: Parquet, and Inspect's .eval archives."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.logs.documents import Value, parse, too_long


def binary_kind(path: Path) -> str | None:
    """ "parquet" or "inspect", by the first bytes. A pipe is left unread, and taken for text."""
    with suppress(OSError):
        if str(path) != "-" and path.is_file():
            with path.open("rb") as file:
                head = file.read(5)
            if head == b"PAR1\x15":
                return "parquet"
            if head.startswith(b"PK\x03\x04") and path.suffix.lower() == ".eval":
                return "inspect"
    return None


def parquet_values(path: Path, on_read: Callable[[int], object]) -> Iterator[Value]:
    """The rows, numbered from 1, a few in memory at a time."""
    if not find_spec("pyarrow"):  # the slim install leaves it out for its size
        raise InputError(f"{path} is a Parquet file. To read it, run: pip install pyarrow")
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            row, row_bytes = 0, path.stat().st_size / max(file.metadata.num_rows, 1)
            for batch in file.iter_batches(batch_size=128, use_threads=False):
                on_read(int(row_bytes * len(batch)))
                for record in batch.to_pylist():
                    yield Value(row := row + 1, record)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{path} is a damaged or unfinished Parquet file ({cause_of(error)}). Copy it again."
        ) from error


def inspect_values(path: Path, limit: int, on_read: Callable[[int], object]) -> Iterator[Value]:
    """The samples, numbered from 1. Inspect packs them with deflate or zstd."""
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            # A sample that was run again is written again, under the same name.
            members = {member.filename: member for member in archive.infolist()}
            header = members.get("header.json") or members.get("_journal/start.json")
            around = parse(archive.read(header).decode()) if header else None
            samples = (member for name, member in members.items() if name.startswith("samples/"))
            for number, member in enumerate((m for m in samples if not m.is_dir()), start=1):
                on_read(member.compress_size)
                fits = member.file_size <= limit
                sample = parse(archive.read(member).decode()) if fits else too_long(limit)
                yield Value(number, sample, around if isinstance(around, dict) else None)
    except Exception as error:  # each method of compression has errors of its own
        raise InputError(
            f"{path} is a damaged or unfinished Inspect log ({cause_of(error)}). Copy it again."
        ) from error
