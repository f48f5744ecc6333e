import gzip

import pytest

from ihtox_eval.errors import InputError
from ihtox_eval.text import reading
from ihtox_eval.text.reading import read_lines, read_text
from ihtox_eval.text.wordlists import read_word_list, write_word_list

TEXT = "café au lait\n\nsecond line 我\u2028still\n" * 20


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "file.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_way_of_saving_gives_the_same_text(saved, encoding, ending, pack):
    assert read_text(saved(pack(TEXT.replace("\n", ending).encode(encoding)))) == TEXT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("ok\ncafé\n".encode("cp1252"), "line 2: byte 0xe9 is not UTF-8"),
        (b"first line\nsecond\0line\n", "line 2: a NUL byte"),
        (b"PK\x03\x04rest", "zip archive or a spreadsheet"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-12], "unfinished gzip"),
        (TEXT.encode("utf-16")[:-1], "not valid UTF-16"),
    ],
)
def test_unreadable_files_name_the_cause(saved, content, cause):
    with pytest.raises(InputError, match=f"file.txt.*{cause}"):
        read_text(saved(content))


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
        ("# ihtox word list, format 2\napple\n", "format '2'"),
    ],
)
def test_a_file_that_is_not_a_word_list_is_refused(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        read_word_list(saved(content))
