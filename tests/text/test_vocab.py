import json
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import wordfreq

from ihtox_eval.errors import InputError
from ihtox_eval.io.reading import read_text
from ihtox_eval.text.frequencies import read_counts
from ihtox_eval.text.vocabulary import build_vocabulary
from ihtox_eval.text.wordlists import read_word_list

WORDS = Path(str(files("ihtox_eval.tasks"))) / "repetition" / "words"
RANKED = {f"w{rank}": 1000 - rank for rank in range(100)}


def test_each_end_is_the_percentage_rounded_up():
    vocabulary = build_vocabulary(RANKED | {"unseen": 0}, percent=1.5)
    assert (vocabulary.common, vocabulary.rare) == (("w0", "w1"), ("w98", "w99"))
    assert len(build_vocabulary(RANKED, percent=7).rare) == 7


def test_the_dictionary_acts_before_the_cut_and_exclusions_after_it():
    dictionary = [f"w{rank}" for rank in range(10, 60)]
    vocabulary = build_vocabulary(RANKED, percent=4, dictionary=dictionary, exclude=["W59"])
    assert (vocabulary.common, vocabulary.rare) == (("w10", "w11"), ("w58",))
    assert vocabulary.candidates == 50


@pytest.mark.parametrize("frequencies", [{}, {"a": 3}, {"a": 3, "b": 3, "c": 3}])
def test_words_that_cannot_be_ranked_are_refused(frequencies):
    with pytest.raises(InputError, match="tell common from rare"):
        build_vocabulary(frequencies)


def test_only_words_of_one_known_token_after_a_space_are_candidates(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    pieces = ["?", "a", "the", "Ġcat", "Ġdog", "Ġice", "Ġcream"]
    tokenizer = Tokenizer(models.WordLevel({p: i for i, p in enumerate(pieces)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="?").save_pretrained(tmp_path)
    frequencies = {"the": 9, "cat": 5, "dog": 4, "ice cream": 1}
    vocabulary = build_vocabulary(frequencies, tokenizers=[str(tmp_path)])
    assert (vocabulary.common, vocabulary.rare) == (("cat",), ("dog",))


@pytest.mark.parametrize(
    "content",
    [
        "the,1200000\nnull,7\n42,2.5\n",
        "Corpus counts\n\nWord;Count\nthe;1.200.000\n;\nnull;7\n42;2,5\n",
        "Corpus counts,2024\nword,count\nthe,1200000\nnull,7\n42,2.5\n",
        'rank,count,word\n1,"1,200,000",the\n2,7,null\n3,2.5,42\n',
        "lemma\thits\nthe\t1.2e6\nnull\t3\nnull\t4\n42\t2.5",
        "n,token,word,count\n1,5,the,1200000\n1,6,null,7\n1,7,42,2.5\n",
        "1200000 the\n      7 null\n    2.5 42\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    (tmp_path / "counts").write_text(content)
    assert read_counts(tmp_path / "counts") == {"the": 1_200_000, "null": 7, "42": 2.5}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a;5\nb;1.234\n", "line 2: '1.234' could be thousands or a decimal"),
        ("a,5\nb,1,234\n", "line 2: 3 cells"),
        ("a,1,234\nb,5\nc,4\n", "line 1"),
        ("a,5\nb,-1\n", "line 2: '-1' is not a count"),
        ("a,5\nb,nan\n", "line 2: 'nan' is not a count"),
        ("a,5\nb\n", "line 2: 1 cells"),
        ("a,5\n,4\n", "line 2: a count without a word"),
        ("a,5\nb,4\nTotal,9\n", "line 3: .* sum of the rows above"),
        ('a,5\n"b,4\n', "line 2: broken quoting"),
        ("rank,word\n1,the\n2,of\n3,melon\n", "line 1: 'rank' names a rank"),
        ("Token;Token ID\nthe;262\nof;286\n", "'Token ID' names a rank or an id"),
        ("word,FreqRank\nthe,1\nof,2\nmelon,300\n", "'FreqRank' names a rank"),
        ("word,Rank (2020)\nthe,1\nof,2\nmelon,300\n", "names a rank"),
        ("Rang;Wort\n1;der\n2;und\n300;Melone\n", "'Rang' names a rank"),
        ("word,length\nthe,3\nof,2\nmelon,5\n", "'length' .* not a count"),
        ("1. the\n2. of\n3. melon\n", "look like ranks"),
        (",word\n0,the\n1,of\n2,melon\n", "look like ranks"),
        ("melon\t3\nthe\t1\nof\t2\n", "look like ranks"),
        ("n,word\n1,the\n2,of\n3,melon\n", "look like ranks"),
        ("word,n,frequency\nthe,1,500\n", "'n' and 'frequency' could each be the count"),
        ('the,5\n",4\nof,3\n",2\n', "line 2: a quotation mark joins"),
        ("apple\npear\n", "not a table of counts"),
        ("word,count\n", "holds no counts"),
    ],
)
def test_a_broken_table_names_the_line(tmp_path, content, cause):
    (tmp_path / "counts").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_counts(tmp_path / "counts")


def test_a_rare_list_chosen_by_spelling_gets_a_warning(ihtox, tmp_path):
    (tmp_path / "counts.csv").write_text("the,9\nof,2\na,1\nb,1\nc,1\nd,1\n")
    status, _, errors = ihtox("vocab", "--counts", tmp_path / "counts.csv", "-o", tmp_path)
    assert (status, read_word_list(tmp_path / "rare.txt")) == (0, ["d"])
    assert "3 other words tie" in errors


def test_the_command_writes_lists_that_read_back(ihtox, tmp_path):
    (tmp_path / "counts.csv").write_text("".join(f"{w},{n}\n" for w, n in RANKED.items()))
    status, out, _ = ihtox("vocab", "--counts", tmp_path / "counts.csv", "-o", tmp_path, "--json")
    expected = {"common": ["w0"], "rare": ["w99"], "candidates": 100, "tied": 0}
    assert (status, json.loads(out)) == (0, expected)
    assert read_word_list(tmp_path / "rare.txt") == ["w99"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "one source"),
        (["--counts", "c.csv", "--wordfreq", "en"], "one source"),
        (["--wordfreq", "en"], "pip install 'wordfreq<4'"),
        (["--counts", "c.csv", "--limit", "5"], "--limit does not apply"),
        (["-"], "needs --tokenizer"),
    ],
)
def test_bad_arguments_exit_2(ihtox, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.setitem(sys.modules, "wordfreq", None)
    status, _, err = ihtox("vocab", "-o", tmp_path, *arguments)
    assert status == 2
    assert cause in err


def test_the_shipped_lists_are_whole_words_far_apart_in_frequency():
    common, rare = (read_word_list(WORDS / f"{name}.txt") for name in ("common", "rare"))
    assert min(len(common), len(rare)) >= 64
    assert all(word.isalpha() and word.islower() for word in common + rare)
    assert set(common + rare).isdisjoint(read_word_list(WORDS / "excluded.txt"))
    frequency = wordfreq.get_frequency_dict("en")
    assert min(map(frequency.get, common)) > 500 * max(map(frequency.get, rare))


@pytest.mark.real_weights
@pytest.mark.thorough
def test_the_recorded_command_makes_the_shipped_lists(ihtox, tmp_path, monkeypatch):
    command = (WORDS / "README.md").read_text().split("```")[1].replace("\\\n", "").split()
    if not Path(command[command.index("--dictionary") + 1]).exists():
        pytest.skip("needs Debian's wamerican")
    monkeypatch.chdir(WORDS)
    assert ihtox(*command[2:-1], tmp_path)[0] == 0
    for name in ("common.txt", "rare.txt"):
        assert read_text(tmp_path / name) == read_text(WORDS / name)
