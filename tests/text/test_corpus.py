"""`ihtox vocab` on a corpus. The expected counts come from splitting the text at spaces."""

import gzip
import io
import json
import random
from collections import Counter

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from ihtox_eval.errors import InputError
from ihtox_eval.text.corpus import tally
from ihtox_eval.text.corpus.tally import count_corpus
from ihtox_eval.text.corpus.texts import dataset_texts, file_texts
from ihtox_eval.text.frequencies import read_counts, write_counts
from ihtox_eval.text.vocabulary import load_tokenizer, token_words
from ihtox_eval.text.wordlists import read_word_list

WORDS = ["the", "a", "cat", "Cat", "null", "café", '"', "#", "total", "zebra"]
_draw = random.Random(0)
TEXTS = [" ".join(_draw.choices(WORDS, range(100, 0, -10), k=30)) for _ in range(40)]


def save_tokenizer(folder, kind):
    """A tokenizer with a token for each of WORDS, and a limit that must not cut the texts."""
    tokenizer = Tokenizer(models.BPE())
    if kind == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    else:
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.Metaspace(),
            decoders.Metaspace(),
        )
    alphabet = pre_tokenizers.ByteLevel.alphabet() if kind == "bytes" else []
    trainer = trainers.BpeTrainer(
        special_tokens=["<end>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.enable_truncation(8)
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", model_max_length=8
    )
    wrapped.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return save_tokenizer(tmp_path_factory.mktemp("tokenizer"), "bytes")


def after_a_space(texts):
    return Counter(word for text in texts for word in text.split(" ")[1:])


def occurring(counts):
    return {word: count for word, count in counts.items() if count}


def json_lines(field="text"):
    return "".join(json.dumps({"response": "the the", field: text}) + "\n" for text in TEXTS)


def test_counts_are_those_of_words_after_a_space_in_batches_of_any_size(tokenizer, monkeypatch):
    monkeypatch.setattr(tally, "_BATCH_CHARACTERS", 400)
    found = count_corpus(TEXTS, tokenizer)
    assert occurring(found.counts) == after_a_space(TEXTS)
    whole = Tokenizer.from_file(f"{tokenizer}/tokenizer.json")
    whole.no_truncation()
    assert (found.texts, found.tokens) == (40, sum(len(whole.encode(t).ids) for t in TEXTS))


def test_sentencepiece_counts_the_first_word_too(tmp_path):
    found = count_corpus(TEXTS, save_tokenizer(tmp_path, "sentencepiece"))
    assert occurring(found.counts) == Counter(" ".join(TEXTS).split())


def test_only_tokens_that_can_stand_in_a_word_list_are_words(tokenizer):
    words = token_words(load_tokenizer(tokenizer))
    assert words.keys() >= set(WORDS)
    # What is left are the starts of words: no end token, white space or part of a character.
    assert all(word and any(whole.startswith(word) for whole in WORDS) for word in words)


def test_the_limit_passes_over_blank_texts_and_reads_no_further(tokenizer):
    texts = iter(["", TEXTS[0], " \n", "\ud83d cat", TEXTS[2]])
    found = count_corpus(texts, tokenizer, limit=2)
    assert occurring(found.counts) == after_a_space([TEXTS[0], "? cat"])
    assert list(texts) == [TEXTS[2]]


@pytest.mark.parametrize(
    ("name", "content", "field"),
    [
        ("a.txt", "\n\n".join(TEXTS).encode(), None),
        ("a", "\r\n".join(TEXTS).encode("utf-16"), None),
        ("a.txt.gz", gzip.compress("\n".join(TEXTS).encode(), mtime=0), None),
        ("a.jsonl", (json_lines() + '{"text": null}\n').encode(), None),
        ("A.JSON.GZ", gzip.compress(json_lines().encode(), mtime=0), None),
        ("a.log", json_lines("page").encode(), "page"),
        (
            "a.json",
            json.dumps([{"doc": {"body": t}} for t in TEXTS], indent=1).encode(),
            "doc.body",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_as_people_save_them(tmp_path, name, content, field):
    (tmp_path / name).write_bytes(content)
    assert list(file_texts([tmp_path / name], field)) == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", json_lines("page"), "line 1: no field 'text' .*'page'"),
        ("a.jsonl", json_lines()[:-9], "line 40: not valid JSON"),
        ("a.jsonl", '{"text": 7}', "'text' does not hold text"),
        ("a.txt", "Export\n" + json_lines(), "line 2: this looks like JSON"),
        ("a", json.dumps([{"text": "a"}], indent=1), "line 2: this looks like JSON"),
    ],
    ids=["field", "cut", "number", "lines", "array"],
)
def test_a_file_that_would_be_miscounted_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        list(file_texts([tmp_path / name]))


@pytest.fixture
def data_dir(tmp_path):
    folder = tmp_path / "data" / "owner" / "pages"
    folder.mkdir(parents=True)
    (folder / "train.jsonl.gz").write_bytes(gzip.compress(json_lines("page").encode()))
    (folder / "test.jsonl.gz").write_bytes(gzip.compress(b'{"response": "", "page": "a zebra"}'))
    return tmp_path / "data"


def test_a_data_set_streams_by_split_and_names_what_is_missing(data_dir, monkeypatch):
    assert list(dataset_texts("owner/pages", None, "test", "page", data_dir)) == ["a zebra"]
    monkeypatch.setenv("IHTOX_DATA_DIR", str(data_dir))
    monkeypatch.chdir(data_dir / "owner")
    with pytest.raises(InputError, match=r"row 1: no field 'text' .*'page'"):
        list(dataset_texts("pages"))
    with pytest.raises(InputError, match=r"Cannot stream pages .*dev.*--split"):
        list(dataset_texts("pages", split="dev"))


@pytest.mark.parametrize("source", ["files", "pipe", "dataset"])
def test_the_command_ranks_a_corpus_and_keeps_its_counts(
    ihtox, tokenizer, tmp_path, data_dir, monkeypatch, source
):
    parts = [tmp_path / "a.txt", tmp_path / "b.txt"]
    parts[0].write_text("\n".join(TEXTS[:7]), "utf-8")
    parts[1].write_text("\n".join(TEXTS[7:]), "utf-8")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json_lines().encode())))
    arguments = {
        "files": parts,
        "pipe": ["-", "--field", "text"],
        "dataset": ["--dataset", "owner/pages", "--data-dir", data_dir, "--field", "page"],
    }[source]
    out = tmp_path / "out"
    options = ["--tokenizer", tokenizer, "--percent", 20, "--limit", 30, "-o", out, "--json"]
    status, printed, _ = ihtox("vocab", *arguments, *options)
    expected = after_a_space(TEXTS[:30])
    ranked = sorted(expected, key=lambda word: (-expected[word], word))
    result = json.loads(printed)
    assert (status, result["texts"], result["candidates"]) == (0, 30, 10)
    assert (result["common"], read_word_list(out / "rare.txt")) == (ranked[:2], ranked[-2:])
    assert occurring(read_counts(out / "counts.tsv")) == expected
    assert sorted(file.name for file in out.iterdir()) == ["common.txt", "counts.tsv", "rare.txt"]
    assert str(tmp_path.parent) not in (out / "rare.txt").read_text("utf-8")


def test_awkward_words_read_back_from_a_table_of_counts(tmp_path):
    counts = {'"': 2**52, "a,b": 7, "|": 6, "word": 5, "1,000": 4, "ice cream": 3, "total": 0}
    write_counts(table := tmp_path / "counts.tsv", counts)
    assert read_counts(table) == counts
    table.write_text(table.read_text().replace("format 1", "format 2"))
    with pytest.raises(InputError, match="table of counts of format '2'"):
        read_counts(table)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.txt", "b.txt"], "b.txt is not a file"),
        (["a.txt", "./a.txt"], "given 2 times"),
        (["a.txt", "--split", "test"], "--split does not apply"),
        (["a.txt", "--percent", "0"], "--percent is 0"),
        (["a.txt", "--dictionary", "absent"], "Cannot read absent"),
        (["a.txt", "-o", "a.txt/out"], "Cannot write"),
        (["blank.txt"], "holds no text"),
        (["unspaced.txt"], "spaces between its words"),
    ],
)
def test_bad_input_exits_2_and_counts_nothing(
    ihtox, tokenizer, tmp_path, monkeypatch, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    for name, text in {"a": TEXTS[0], "blank": " \n", "unspaced": "我们可以看到"}.items():
        (tmp_path / f"{name}.txt").write_text(text, "utf-8")
    status, _, errors = ihtox("vocab", "--tokenizer", tokenizer, "-o", "out", *arguments)
    assert (status, "Counted" in errors) == (2, False)
    assert cause in errors
