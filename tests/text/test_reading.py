import gzip
import io
import random
import sys
import tracemalloc
from pathlib import Path

import pytest

from ihtox_eval.errors import InputError
from ihtox_eval.io import reading
from ihtox_eval.io.reading import check_not_lfs_pointer, open_text, read_lines, read_text
from ihtox_eval.text.wordlists import read_word_list, write_word_list

TEXT = "café au lait\n\nsecond line 我\u2028still\n" * 20
UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{64 * 'a'}\nsize 925932\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "file.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize(("encoding", "mark"), [("utf-8", ""), *((e, "\ufeff") for e in UNICODE)])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_way_of_saving_gives_the_same_text(saved, encoding, mark, ending, pack):
    assert read_text(saved(pack((mark + TEXT.replace("\n", ending)).encode(encoding)))) == TEXT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("naïve\n".encode() + "café\n".encode("cp1252"), "line 2: byte 0xe9 is not UTF-8"),
        ("naïve\ncut 我".encode()[:-1], "line 2: byte 0xe6 is not UTF-8"),
        ("ok\nこんにちは、世界\n".encode("cp932"), "line 2: byte 0x82 .* another encoding"),
        (TEXT.encode("utf-16-le"), "line 1: a NUL byte.*another encoding"),
        (POINTER, "Git LFS pointer.*git lfs pull"),
        (b"first line\nsecond\0line\n", "line 2: a NUL byte"),
        (b"PK\x03\x04rest", "zip archive or a spreadsheet"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-12], "unfinished gzip"),
        (TEXT.encode("utf-16")[:-1], "damaged"),
    ],
)
def test_unreadable_files_name_the_cause(saved, content, cause):
    with pytest.raises(InputError, match=f"file.txt.*{cause}"):
        read_text(saved(content))


@pytest.mark.parametrize(
    "text",
    ["é", "€5", "café\n", "été\nça\nà\noù\n", "it’s – ok…", "„groß“", "« café\u00a0»", "ÉTÉ,3"],
)
def test_windows_1252_reads_however_short_and_says_so(saved, text, capsys):
    assert read_text(saved(text.encode("cp1252"))) == text
    assert "file.txt is not UTF-8, so it is read as Windows-1252" in capsys.readouterr().err


def test_utf_8_is_never_misread_however_disorderly(saved):
    draw = random.Random(0)
    pieces = [*"aZ é€ß“Ã©я我√≈×→😀\u200b\x1b\x07\ufffd\n?{", "charset=cp1252 "]
    for _ in range(1000):
        text = "".join(draw.choices(draw.sample(pieces, 3), k=draw.choice([1, 2, 5, 40])))
        assert read_text(saved(text)) == text


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("start", ["ab", "abc", "abcd", "abcde"])
def test_the_sample_may_end_inside_a_character(saved, monkeypatch, encoding, start):
    monkeypatch.setattr(reading, "_BLOCK", 32)
    text, mark = start + "😀" * 40, "" if encoding == "utf-8" else "\ufeff"
    assert read_text(saved((mark + text).encode(encoding))) == text


@pytest.mark.parametrize(
    ("early", "late", "cause"),
    [
        ("utf-8", "é".encode("cp1252"), "line 41: byte 0xe9 is not UTF-8"),
        ("cp1252", b"\x81", "line 41: byte 0x81 is not Windows-1252"),
        ("utf-16", b"\0", "line 41: byte 0x00 is not UTF-16"),
    ],
)
def test_bytes_that_do_not_fit_after_the_sample_are_refused(saved, monkeypatch, early, late, cause):
    monkeypatch.setattr(reading, "_BLOCK", 32)
    path = saved(("café\n" * 40).encode(early) + late)
    with pytest.raises(InputError, match=cause):
        list(read_lines(path, 100))
    with pytest.raises(InputError, match=cause), open_text(path) as stream:
        list(iter(lambda: stream.read(7), ""))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_anywhere(saved, monkeypatch, encoding):
    monkeypatch.setattr(reading, "_BLOCK", 32)
    for text in ("a" * length + "€ é\n" * 2 + "b" * 70 for length in range(100)):
        assert read_text(saved(text.encode(encoding))) == text


def test_utf_8_is_read_wherever_the_blocks_end(saved, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK", 16)
    draw = random.Random(1)
    for _ in range(1000):
        text = "".join(char * draw.randrange(20) for char in draw.choices("aa\né我😀", k=4))
        assert read_text(saved(text)) == text


def test_gzip_on_standard_input_reads_and_leaves_it_open(monkeypatch):
    packed = gzip.compress("café\r\n".encode("cp1252"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed)))
    with open_text(Path("-")) as stream:
        assert list(stream) == ["café\n"]
    assert not sys.stdin.closed


def test_a_long_line_is_skipped_in_flat_memory_and_keeps_the_numbering(saved):
    path = saved(gzip.compress(b"one\n" + b"x" * 30_000_000 + b"\nthree\n" + b"y" * 11, 1))
    skipped = []
    tracemalloc.start()
    lines = list(read_lines(path, 10, skipped.append))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (lines, skipped) == (["one\n", "\n", "three\n", "\n"], [2, 4])
    assert peak < 1_000_000


def test_only_a_pointer_fails_the_check_for_pointers(saved, tmp_path):
    for path in (tmp_path, tmp_path / "missing", saved(b"\0weights")):
        check_not_lfs_pointer(path)
    with pytest.raises(InputError, match=r"file\.txt is a Git LFS pointer"):
        check_not_lfs_pointer(saved(POINTER))


def test_a_missing_file_or_a_folder_is_bad_input(tmp_path):
    for path in (tmp_path / "missing", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            read_text(path)


def test_size_limits(saved, monkeypatch):
    assert list(read_lines(saved("12345\n12345"), 5)) == ["12345\n", "12345"]
    with pytest.raises(InputError, match="line 2: over the limit of 5"):
        list(read_lines(saved("12345\n123456\n"), 5))
    monkeypatch.setattr(reading, "MAX_FILE_CHARACTERS", 10)
    with pytest.raises(InputError, match="over the limit of 10"):
        read_text(saved("123\n" * 3))


def test_a_word_list_keeps_phrases_and_symbols_and_drops_the_rest(saved):
    content = "# mine\n\n apple \nice\u00a0 cream\n#\n#tag\napple\ncafe\u0301\n;"
    assert read_word_list(saved(content)) == ["apple", "ice cream", "#", "#tag", "café", ";"]


def test_a_json_array_of_strings_is_a_word_list(saved):
    assert read_word_list(saved('[\n "apple",\n "ice  cream"\n]')) == ["apple", "ice cream"]


def test_a_written_list_reads_back_even_if_it_looks_like_a_title(tmp_path):
    write_word_list(tmp_path / "list.txt", ["word", "a;b"], ["two\nlines"])
    assert read_word_list(tmp_path / "list.txt") == ["word", "a;b"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n# only a comment\n", "holds no words"),
        ("Word\napple\npear\n", "line 1: 'Word' looks like a title"),
        ("My fruit\n\napple\npear\n", "looks like a title"),
        ("apple;12\npear;3\n", "looks like a table"),
        ("apple, pear, plum, fig\n", "looks like a table"),
        ("apple, banana, cherry\n", "several words a line"),
        ("word,pos\napple,noun\nrun,verb\n", "looks like a table"),
        ("# ihtox table of counts, format 1\nword\tcount\nthe\t5\n", "looks like a table"),
        ("the 5200\napple 12\n", "words with counts"),
        ("1. the\n2. apple\n", "words with counts or numbers"),
        ("apple (n.)\nrun verb\nred/JJ\n", "parts of speech"),
        ("- apple\n- pear\n", "bullets"),
        ('{\n "apple": 3\n}', "JSON, but not an array of words"),
        ('{"word": "apple"}\n{"word": "pear"}\n', "looks like JSON"),
        ("[\n'apple',\n'pear',\n]", "looks like JSON"),
        ("# ihtox word list, format 2\napple\n", "format '2'"),
    ],
)
def test_a_file_that_is_not_a_word_list_is_refused(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        read_word_list(saved(content))
