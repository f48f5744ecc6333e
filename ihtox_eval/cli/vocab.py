"""`ihtox vocab`: build lists of common and rare words from frequencies."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from ihtox_eval.cli._output import JsonFlag, print_json
from ihtox_eval.errors import InputError

_WORDFREQ_CREDIT = (
    "Frequencies: wordfreq by Robyn Speer, doi:10.5281/zenodo.7199437. "
    "Its data, and so this list, is licensed CC BY-SA 4.0."
)
# Each source of frequencies, and the options that mean nothing without it.
_SOURCES = {
    "corpus": {"field", "limit"},
    "dataset": {"field", "limit", "config", "split", "data_dir"},
    "infini_gram": {"index", "url", "retries"},
    "counts": set(),
    "wordfreq": set(),
}


class _Frequencies(NamedTuple):
    values: Mapping[str, float]
    credit: str
    sizes: Mapping[str, int] = {}  # of a corpus that was counted here


def command(
    context: typer.Context,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Folder for common.txt and rare.txt.")
    ],
    corpus: Annotated[
        list[Path] | None,
        typer.Argument(help="Text or JSON Lines files to count, gzipped or not; - for input."),
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(help="Count a data set, streamed from the hub or a folder.")
    ] = None,
    infini_gram: Annotated[
        bool, typer.Option("--infini-gram", help="Ask infini-gram. Run it again to resume.")
    ] = False,
    counts: Annotated[Path | None, typer.Option(help="Use a table of words and counts.")] = None,
    wordfreq: Annotated[
        str | None, typer.Option(metavar="LANGUAGE", help="Use wordfreq, such as: en.")
    ] = None,
    dictionary: Annotated[Path | None, typer.Option(help="Keep only words in this list.")] = None,
    tokenizer: Annotated[
        list[str] | None,
        typer.Option(
            help="Keep only words that are one token after a space. Repeatable; the first counts."
        ),
    ] = None,
    exclude: Annotated[Path | None, typer.Option(help="Leave out the words in this list.")] = None,
    percent: Annotated[float, typer.Option(help="Share of the words to take at each end.")] = 1.0,
    field: Annotated[
        str | None, typer.Option(help="The field that holds the text.", show_default="text")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Count only the first texts.")] = None,
    config: Annotated[str | None, typer.Option(help="The data set's configuration.")] = None,
    split: Annotated[
        str | None, typer.Option(help="The data set's split.", show_default="train")
    ] = None,
    data_dir: Annotated[Path | None, typer.Option(help="Local data sets, by hub id.")] = None,
    index: Annotated[
        str | None, typer.Option(help="infini-gram's index.", show_default="RedPajama's")
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="infini-gram's address.", show_default="the public one")
    ] = None,
    retries: Annotated[
        int | None, typer.Option(min=0, help="Of each request to infini-gram.", show_default="6")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Build lists of common and rare words from a corpus, infini-gram or known frequencies."""
    from ihtox_eval.text.corpus.texts import dataset_texts, file_texts
    from ihtox_eval.text.frequencies import read_counts, wordfreq_frequencies
    from ihtox_eval.text.vocabulary import build_vocabulary, check_percent
    from ihtox_eval.text.wordlists import read_word_list, write_word_list

    # Counting can take hours, so what can be refused is refused first.
    _check_source(context.params)
    check_percent(percent)
    _check_lists(output, [dictionary, exclude, counts, *(corpus or ())])
    tokenizers = tokenizer or []
    known = read_word_list(dictionary) if dictionary else None
    unwanted = read_word_list(exclude) if exclude else ()
    if corpus:
        name = corpus[0].name if len(corpus) == 1 else f"{len(corpus)} files"
        found = _count(file_texts(corpus, field), name, tokenizers, limit, output)
    elif dataset:
        texts = dataset_texts(dataset, config, split or "train", field, data_dir)
        name = " ".join(filter(None, [_public(dataset), config, split or "train"]))
        found = _count(texts, name, tokenizers, limit, output)
    elif infini_gram:
        found = _ask(known, tokenizers, output, url=url, index=index, retries=retries)
    elif counts:
        found = _Frequencies(read_counts(counts), f"Frequencies: {counts.name}.")
    else:
        found = _Frequencies(wordfreq_frequencies(wordfreq or ""), _WORDFREQ_CREDIT)

    typer.echo(f"Ranking {sum(value > 0 for value in found.values.values()):,} words", err=True)
    vocabulary = build_vocabulary(
        found.values, percent=percent, dictionary=known, tokenizers=tokenizers, exclude=unwanted
    )
    if vocabulary.tied > len(vocabulary.rare):
        typer.echo(
            f"{vocabulary.tied:,} other words tie with the rare ones, so spelling chose the "
            f"{len(vocabulary.rare):,} in the list. A larger corpus would tell them apart.",
            err=True,
        )
    for name, end, words in (
        ("common", "top", vocabulary.common),
        ("rare", "bottom", vocabulary.rare),
    ):
        path = output / f"{name}.txt"
        summary = f"{len(words)} words from the {end} {percent:g}% of {vocabulary.candidates:,}"
        write_word_list(path, words, [f"{summary}, most frequent first.", found.credit])
        if not as_json:
            print(f"{path}: {summary}")
    if as_json:
        print_json({**asdict(vocabulary), **found.sizes})


def _check_source(options: Mapping[str, Any]) -> None:
    chosen = [name for name in _SOURCES if options[name]]
    if len(chosen) != 1:
        raise InputError(
            "Give one source of frequencies: corpus files, --dataset NAME, --infini-gram, "
            "--counts FILE or --wordfreq LANGUAGE."
        )
    for name in sorted(set().union(*_SOURCES.values()) - _SOURCES[chosen[0]]):
        if options[name] is not None:
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} does not apply to this source of frequencies. Remove it.")


def _public(name: str) -> str:
    """Lists get shared, so they name a folder and not the way to it."""
    return Path(name).resolve().name if Path(name).is_dir() else name


def _check_lists(output: Path, inputs: Iterable[Path | None]) -> None:
    from ihtox_eval.io.files import Output, check_output

    for path in (output / "common.txt", output / "rare.txt"):
        if any(given and given.resolve() == path.resolve() for given in inputs):
            raise InputError(f"{path} is an input, and would be overwritten. Change -o.")
        check_output(path, Output.WORD_LIST)


def _count(
    texts: Iterable[str], name: str, tokenizers: list[str], limit: int | None, output: Path
) -> _Frequencies:
    from ihtox_eval.io.files import Output, check_output
    from ihtox_eval.text.corpus.tally import count_corpus
    from ihtox_eval.text.frequencies import write_counts

    if not tokenizers:
        raise InputError("Counting a corpus needs --tokenizer. Give a model's name or folder.")
    check_output(output / "counts.tsv", Output.COUNTS)
    tally = count_corpus(texts, tokenizers[0], limit)
    size = f"{tally.tokens:,} tokens of {_public(tokenizers[0])} in {tally.texts:,} texts"
    typer.echo(f"Counted {size}", err=True)
    write_counts(output / "counts.tsv", tally.counts)
    sizes = {"texts": tally.texts, "tokens": tally.tokens}
    return _Frequencies(tally.counts, f"Frequencies: {name}, {size}.", sizes)


def _ask(
    dictionary: list[str] | None, tokenizers: list[str], output: Path, **server: Any
) -> _Frequencies:
    from ihtox_eval.text.corpus.infinigram import REDPAJAMA, infini_gram_counts
    from ihtox_eval.text.frequencies import write_counts
    from ihtox_eval.text.vocabulary import filter_words, load_tokenizer, token_words

    if dictionary is None and not tokenizers:
        raise InputError("--infini-gram needs words to ask for. Give --tokenizer or --dictionary.")
    words = filter_words(dictionary or token_words(load_tokenizer(tokenizers[0])), None, tokenizers)
    given = {name: value for name, value in server.items() if value is not None}
    counts = infini_gram_counts(words, output / "infini-gram.json", **given)
    if left_out := [word for word in words if word not in counts]:
        typer.echo(f"Left out, since AND and OR are operators: {left_out[:10]}", err=True)
    write_counts(output / "counts.tsv", counts)
    index = given.get("index", REDPAJAMA)
    return _Frequencies(counts, f"Frequencies: infini-gram (arXiv:2401.17377), index {index}.")
