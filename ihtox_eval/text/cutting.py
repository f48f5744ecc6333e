"""Where a text's first loop lies, and the crudest remedy: ending the text there."""

from ihtox_eval.text.loops import analyze


def first_loop(text: str) -> tuple[int, int] | None:
    """The start and end of the first copy of the first exact loop or near-repeat."""
    copy = None
    # The detector reports the worst loop, so an earlier one may be left.
    while (found := analyze(text)).onset is not None and found.period is not None:
        copy = found.onset, min(found.onset + found.period, len(text) - 1)
        text = text[: copy[1]]
    return copy


def cut_at_first_loop(text: str) -> str:
    copy = first_loop(text)
    return text[: copy[1]] if copy else text


def failure(text: str, baseline: str) -> str | None:
    """How an output fails, if it does: "exact", "near", or "early".

    Stopping before the baseline's loop began avoids that loop, but is no cure.
    """
    if (kind := analyze(text).kind) != "none":
        return kind
    copy = first_loop(baseline)
    return "early" if copy and len(text) < copy[0] else None
