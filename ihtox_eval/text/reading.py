"""Reading text as people save it: gzip, byte-order marks, UTF-16, any line ending."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING

from ihtox_eval.errors import InputError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_FILE_CHARACTERS = 20_000_000

# UTF-32's little-endian mark begins with UTF-16's, so it goes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTAINERS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "an old Office file",
    b"PAR1\x15": "a Parquet file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zX": "compressed with xz",
    b"%PDF-": "a PDF file",
}
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_text(path: Path) -> str:
    """The whole of a small text file, with "\\n" line endings and no byte-order mark."""
    text = io.StringIO()
    for line in read_lines(path, MAX_FILE_CHARACTERS):
        text.write(line)
        if text.tell() > MAX_FILE_CHARACTERS:
            raise InputError(
                f"{path} is over the limit of {MAX_FILE_CHARACTERS:,} characters. "
                "Check that it is the right file."
            )
    return text.getvalue()


def read_lines(path: Path, limit: int) -> Iterator[str]:
    """Stream the lines of a file, or of standard input for "-", each with its "\\n".

    A line of more than `limit` characters is refused before the rest of it is read.
    """
    name = source_name(path)
    try:
        with ExitStack() as stack:
            raw = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            text = _decode(raw, name)
            for number, line in enumerate(iter(lambda: text.readline(limit + 1), ""), start=1):
                if problem := _problem(line, limit):
                    raise InputError(f"{name}, line {number}: {problem}")
                # Files joined with `cat` keep their marks in the middle.
                yield line.removeprefix("\ufeff")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{name} is a damaged or unfinished gzip file ({error}). Copy it again."
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name} is not valid {error.encoding.upper()} ({error.reason}). Save it as UTF-8."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Check the path.") from error


def source_name(path: Path) -> str:
    """What to call `path` in a message."""
    return "standard input" if str(path) == "-" else str(path)


def _problem(line: str, limit: int) -> str | None:
    if "\0" in line:
        return "a NUL byte, so this is binary or damaged. Save it as UTF-8 text."
    if not line.isascii() and (byte := _UNDECODED.search(line)):
        return (
            f"byte 0x{ord(byte[0]) - 0xDC00:02x} is not UTF-8 (Windows-1252, perhaps). "
            "Save the file as UTF-8."
        )
    if len(line) > limit and not line.endswith("\n"):
        return f"over the limit of {limit:,} characters. Split or remove the line."
    return None


def _decode(raw: IO[bytes], name: str) -> io.TextIOWrapper:
    stream = _Sniffed(raw)
    if stream.head.startswith(b"\x1f\x8b"):
        stream = _Sniffed(gzip.GzipFile(fileobj=io.BufferedReader(stream)))
    for magic, kind in _CONTAINERS.items():
        if stream.head.startswith(magic):
            raise InputError(f"{name} is {kind}, not text. Unpack it, or export it as UTF-8 text.")
    encoding = _encoding(stream.head)
    # Escaping bad bytes lets us name their line; a strict decoder fails a whole block ahead.
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    return io.TextIOWrapper(io.BufferedReader(stream), encoding, errors)


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as a zero in every other byte of Latin text.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 16:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


class _Sniffed(io.RawIOBase):
    """A stream whose first bytes are known in advance, since a pipe cannot seek back."""

    def __init__(self, source: IO[bytes] | gzip.GzipFile) -> None:
        self._source = source
        self.head = self._unread = source.read(256)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._unread[: len(view)] or self._source.read(len(view))
        self._unread = self._unread[len(view) :]
        view[: len(data)] = data
        return len(data)
