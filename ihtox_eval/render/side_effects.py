"""What a variant did to the replies that were usable, and whether it can be blamed for it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from pydantic import ValidationError

from ihtox_eval.remedies.base import Ability
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.results.runs.samples import Document
from ihtox_eval.results.stats.measures import Change, Measure

Usable = tuple[Measure, Change]  # a variant's usable replies, and their change from the baseline


def describe_side_effects(best: Usable, variants: Mapping[str, Usable]) -> Iterator[str]:
    good = [(old, new) for old, new, score in _pairs(*best) if score]
    if not good:
        return
    were = f"Of the {len(good)} replies that were" if len(good) > 1 else "Of the 1 reply that was"
    spoiled = len(best[1].worse_documents())
    if not all(old.has_response and new.has_response for old, new in good):
        yield f"{were} usable, it spoils {spoiled}."
        return
    changed = sum(old.answer != new.answer for old, new in good)
    repeats = {name: same for name, scores in variants.items() if (same := _repeats(*scores))}
    if changed and (name := next((n for n, same in repeats.items() if not all(same)), None)):
        yield (
            f"{were} usable, {changed} changed and {spoiled} became unusable. That need not be its "
            f"doing: replies do not repeat exactly here, since {repeats[name].count(False)} of the "
            f"{len(repeats[name])} that the variant {name} left alone changed too."
        )
        return
    yield f"{were} usable, it changes {changed} and spoils {spoiled}."
    ours = best[0].entry.source.content.config.ihtox
    if changed and not repeats and ours and ours.server is not None:
        yield "A server that batches requests may change replies by itself."


def _pairs(measure: Measure, change: Change) -> list[tuple[Document, Document, float]]:
    """Each document before and after, with its score before."""
    before, after = change.baseline.series, measure.series
    if not (before and after) or change.method == "unpaired":
        return []
    return list(zip(before.documents, after.documents, before.scores, strict=True))


def _repeats(measure: Measure, change: Change) -> list[bool]:
    """For each reply that the variant left alone, whether it is the same as the baseline's."""
    return [
        old.answer == new.answer
        for old, new, _ in (_pairs(measure, change) if _waits_until_stuck(measure) else ())
        if old.has_response and new.has_response and old.settings == new.settings
        if not (old.is_repaired or new.is_repaired)
    ]


def _waits_until_stuck(measure: Measure) -> bool:
    if ours := measure.entry.source.content.config.ihtox:
        with suppress(ValidationError):  # a remedy of a later release
            remedies = Variant.model_validate(ours.variant).remedies.values()
            return [remedy.needs for remedy in remedies] == [{Ability.CONTINUING}]
    return False
