"""`ihtox vocab`: build lists of common and rare words from frequencies."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ihtox_eval.cli._output import JsonFlag, print_json
from ihtox_eval.errors import InputError

_WORDFREQ_CREDIT = (
    "Frequencies: wordfreq by Robyn Speer, doi:10.5281/zenodo.7199437. "
    "Its data, and so this list, is licensed CC BY-SA 4.0."
)


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Folder for common.txt and rare.txt.")
    ],
    counts: Annotated[Path | None, typer.Option(help="A table of words and counts.")] = None,
    wordfreq: Annotated[
        str | None, typer.Option(metavar="LANGUAGE", help="Use wordfreq instead, such as: en.")
    ] = None,
    dictionary: Annotated[Path | None, typer.Option(help="Keep only words in this list.")] = None,
    tokenizer: Annotated[
        list[str] | None,
        typer.Option(help="Keep only words that are one token after a space. Repeatable."),
    ] = None,
    exclude: Annotated[Path | None, typer.Option(help="Leave out the words in this list.")] = None,
    percent: Annotated[float, typer.Option(help="Share of the words to take at each end.")] = 1.0,
    as_json: JsonFlag = False,
) -> None:
    """Build lists of common and rare words from frequencies."""
    from ihtox_eval.text.frequencies import read_counts, wordfreq_frequencies
    from ihtox_eval.text.vocabulary import build_vocabulary
    from ihtox_eval.text.wordlists import read_word_list, write_word_list

    if counts is not None and wordfreq is None:
        frequencies, credit = read_counts(counts), f"Frequencies: {counts.name}."
    elif wordfreq is not None and counts is None:
        frequencies, credit = wordfreq_frequencies(wordfreq), _WORDFREQ_CREDIT
    else:
        raise InputError("Give one source of frequencies: --counts FILE or --wordfreq LANGUAGE.")
    typer.echo(f"Ranking {len(frequencies):,} words", err=True)
    vocabulary = build_vocabulary(
        frequencies,
        percent=percent,
        dictionary=read_word_list(dictionary) if dictionary else None,
        tokenizers=tokenizer or (),
        exclude=read_word_list(exclude) if exclude else (),
    )
    for name, end, words in (
        ("common", "top", vocabulary.common),
        ("rare", "bottom", vocabulary.rare),
    ):
        path = output / f"{name}.txt"
        summary = f"{len(words)} words from the {end} {percent:g}% of {vocabulary.candidates:,}"
        write_word_list(path, words, [f"{summary}, most frequent first.", credit])
        if not as_json:
            print(f"{path}: {summary}")
    if as_json:
        print_json(asdict(vocabulary))
