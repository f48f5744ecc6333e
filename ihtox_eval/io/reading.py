"""Reading text as people save it: gzip, Unicode or Windows-1252, any line ending."""

import codecs
import gzip
import io
import itertools
import math
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import charset_normalizer

from ihtox_eval.errors import InputError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_FILE_CHARACTERS = 20_000_000

_BLOCK = 2**14
# In order of preference. Given every code page, the library guesses wildly on short files.
_NAMES = {
    "utf_32": "UTF-32",
    **dict.fromkeys(["utf_16", "utf_16_le", "utf_16_be"], "UTF-16"),
    "utf_8": "UTF-8",
    "cp1252": "Windows-1252",
}
# Read as Windows-1252, other scripts' code pages score as chaos, or give words of accents alone.
_MAX_CHAOS = 1.0
_ONLY_ACCENTS = re.compile(rb"[\xa1-\xff]{6}")
_CONTAINERS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "an old Office file",
    b"PAR1\x15": "a Parquet file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zX": "compressed with xz",
    b"%PDF-": "a PDF file",
}
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# The lookahead spares a letter before closing marks: in Windows-1252, 'ß“' is valid UTF-8 too.
_UTF8_CHARACTER = re.compile(
    rb"(?![\xc4-\xf4][\x85\x91-\x94\x96\x97\xa0\xab\xbb]+(?![\x80-\xbf]))"
    rb"([\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})[\x80-\xbf]"
)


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
    with closing(_blocks(path, name)) as blocks:
        # ASCII reads the same in UTF-8 and Windows-1252, so it is no evidence for either.
        for sample in blocks:
            if b"\0" in sample or not sample.isascii():
                break
            line += sample.count(b"\n")
            yield sample
        else:
            return
        sample += next(blocks, b"")
        encoding = _encoding(sample)
        decoder, before = codecs.getincrementaldecoder(encoding)(), b""
        for block in itertools.chain([sample], blocks, [b""]):
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                line += error.object[: error.start].decode(encoding, "replace").count("\n")
                cause = f"byte 0x{error.object[error.start]:02x} is not {_NAMES[encoding]}"
                raise _undecodable(name, line, cause) from error
            if "\0" in text:
                raise _undecodable(name, line + text.count("\n", 0, text.index("\0")), "a NUL byte")
            if encoding == "cp1252" and (mixed := _UTF8_CHARACTER.search(before + block)):
                line += text.count("\n", 0, max(0, mixed.start() - len(before)))
                raise _undecodable(name, line, "UTF-8 follows Windows-1252")
            line, before = line + text.count("\n"), block[-3:]
            yield text.encode()


def _undecodable(name: str, line: int, cause: str) -> InputError:
    return InputError(
        f"{name}, line {line}: {cause}, so the file is binary, damaged or in another encoding. "
        "Save it as UTF-8 text."
    )


def _encoding(sample: bytes) -> str:
    """The encoding that fits `sample`; if none does UTF-8, whose decoder names the bad byte."""
    # The sample of a longer file may end up to three bytes into a character.
    cuts = range(4 if len(sample) == 2 * _BLOCK else 1)
    fitting = {
        match.encoding
        for cut in cuts
        for match in charset_normalizer.from_bytes(
            sample[: len(sample) - cut],
            cp_isolation=list(_NAMES),
            threshold=math.inf,
            preemptive_behaviour=False,
        )
        if _is_credible(match)
    }
    return next((name for name in _NAMES if name in fitting), "utf_8")


def _is_credible(match: charset_normalizer.CharsetMatch) -> bool:
    """Nearly any bytes are valid in these encodings, so being valid is not enough."""
    if match.encoding == "cp1252":
        foreign = _UTF8_CHARACTER.search(match.raw) or _ONLY_ACCENTS.search(match.raw)
        return match.chaos <= _MAX_CHAOS and not foreign
    return match.encoding not in ("utf_16_le", "utf_16_be") or str(match)[:2].isascii()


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
