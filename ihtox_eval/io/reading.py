"""Reading text as people save it: gzip, Unicode or Windows-1252, any line ending."""

import codecs
import gzip
import io
import itertools
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import charset_normalizer

from ihtox_eval.errors import InputError
from ihtox_eval.messages import say

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_FILE_CHARACTERS = 20_000_000

_BLOCK = 2**14
# Given every code page, the library misreads most short Windows-1252 files, and some UTF-8 ones.
_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "utf_32": "UTF-32", "cp1252": "Windows-1252"}
_CONTAINERS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "an old Office file",
    b"PAR1\x15": "a Parquet file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zX": "compressed with xz",
    b"%PDF-": "a PDF file",
}
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def read_text(path: Path) -> str:
    """The whole of a small text file, with "\\n" line endings and no byte-order mark."""
    with open_text(path) as stream:
        text = stream.read(MAX_FILE_CHARACTERS + 1)
    if len(text) > MAX_FILE_CHARACTERS:
        raise InputError(
            f"{source_name(path)} is over the limit of {MAX_FILE_CHARACTERS:,} characters. "
            "Check that it is the right file."
        )
    return text.replace("\n\ufeff", "\n")


def read_lines(
    path: Path, limit: int, on_too_long: Callable[[int], object] | None = None
) -> Iterator[str]:
    """Stream the lines of a file, or of standard input for "-", each with its "\\n".

    A line of more than `limit` characters is refused before the rest of it is read. If given,
    `on_too_long` is called with its number instead, and a blank line takes its place.
    """
    with open_text(path) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(limit + 1), ""), start=1):
            if len(line) > limit and not line.endswith("\n"):
                if on_too_long is None:
                    raise InputError(
                        f"{source_name(path)}, line {number}: over the limit of {limit:,} "
                        "characters. Split or remove the line."
                    )
                on_too_long(number)
                while line and not line.endswith("\n"):
                    line = stream.readline(_BLOCK)
                line = "\n"
            # Files joined with `cat` keep their marks in the middle.
            yield line.removeprefix("\ufeff")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """A file, or standard input for "-", as a stream of text with "\\n" line endings.

    The first bytes that are not ASCII settle the encoding. Later ones that do not fit it raise
    InputError when they are read.
    """
    with closing(_utf8_blocks(path)) as blocks:
        yield io.TextIOWrapper(io.BufferedReader(_Joined(blocks)), "utf-8-sig")


def check_not_lfs_pointer(path: Path) -> None:
    """Raise InputError if `path` is the stub that a clone without Git LFS has in place of a file.

    A path that is no readable file passes, so that its reader can say what is wrong with it.
    """
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                _refuse_pointer(file.read(len(_LFS_POINTER)), str(path))


def source_name(path: Path) -> str:
    """What to call `path` in a message."""
    return "standard input" if str(path) == "-" else str(path)


def _refuse_pointer(head: bytes, name: str) -> None:
    if head.startswith(_LFS_POINTER):
        raise InputError(
            f"{name} is a Git LFS pointer, not the file itself. Run `git lfs install` and "
            "`git lfs pull` in its repository, or download the file."
        )


def _blocks(path: Path, name: str) -> Generator[bytes]:
    """The bytes of a file, unpacked if it is gzip."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            blocks: Iterator[bytes] = iter(lambda: file.read(_BLOCK), b"")
            first = next(blocks, b"")
            if first.startswith(b"\x1f\x8b"):
                packed = io.BufferedReader(_Joined(itertools.chain([first], blocks)))
                unpacked = gzip.GzipFile(fileobj=packed)
                blocks = iter(lambda: unpacked.read(_BLOCK), b"")
                first = next(blocks, b"")
            _refuse_pointer(first, name)
            for magic, kind in _CONTAINERS.items():
                if first.startswith(magic):
                    raise InputError(
                        f"{name} is {kind}, not text. Unpack it, or export it as UTF-8 text."
                    )
            yield first
            yield from blocks
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{name} is a damaged or unfinished gzip file ({error}). Copy it again."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Check the path.") from error


def _utf8_blocks(path: Path) -> Generator[bytes]:
    name, line = source_name(path), 1
    encoding, decoder = "ascii", codecs.getincrementaldecoder("ascii")()
    with closing(_blocks(path, name)) as blocks:
        for block in itertools.chain(blocks, [b""]):
            # ASCII reads the same in UTF-8 and Windows-1252, so the choice waits for other bytes.
            if encoding == "ascii" and not block.isascii():
                block += next(blocks, b"")
                encoding = _encoding(_sample(block))
                decoder = codecs.getincrementaldecoder(encoding)()
                if encoding == "cp1252":
                    say(f"{name} is not UTF-8, so it is read as Windows-1252.")
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                line += error.object[: error.start].decode(encoding, "replace").count("\n")
                cause = f"byte 0x{error.object[error.start]:02x} is not {_ENCODINGS[encoding]}"
                raise _undecodable(name, line, cause) from error
            if "\0" in text:
                raise _undecodable(name, line + text.count("\n", 0, text.index("\0")), "a NUL byte")
            line += text.count("\n")
            yield text.encode()


def _undecodable(name: str, line: int, cause: str) -> InputError:
    return InputError(
        f"{name}, line {line}: {cause}, so the file is binary, damaged or in another encoding. "
        "Save it as UTF-8 text."
    )


def _sample(data: bytes) -> bytes:
    """`data` to a little past its first byte that is not ASCII, without splitting a character."""
    first = next(index for index, byte in enumerate(data) if byte > 0x7F)
    # After two ASCII bytes and at a multiple of four, a character ends in each of the encodings.
    for end in range((first + 6) // 4 * 4, len(data), 4):
        if data[end - 2 : end].isascii():
            return data[:end]
    is_end_of_file = len(data) < 2 * _BLOCK
    return data if is_end_of_file else b""  # only UTF-8 goes on so long without any ASCII


def _encoding(sample: bytes) -> str:
    # With chunk_size=0 the library asks only whether the bytes are valid. Its statistics would
    # take some valid UTF-8, such as a line of mathematical symbols, for Windows-1252.
    verdict = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=0, cp_isolation=list(_ENCODINGS), preemptive_behaviour=False
    ).best()
    return verdict.encoding if verdict else "utf_8"  # whose decoder will name the bad byte


class _Joined(io.RawIOBase):
    """Blocks of bytes as one stream."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._unread = filter(None, blocks), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view, data = memoryview(buffer), self._unread or next(self._blocks, b"")
        data, self._unread = data[: len(view)], data[len(view) :]
        view[: len(data)] = data
        return len(data)
