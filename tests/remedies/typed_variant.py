"""Checked by mypy, which fails on an `ignore` that is not needed: it must catch each mistake."""

from typing import assert_type

from ihtox_eval import Variant

variant = Variant(clock="loop", trigger=8, dry_multiplier=0.8)
assert_type(variant.guard_rewinds, int)
assert_type(Variant.baseline(), Variant)

Variant(dry_multipler=0.8)  # type: ignore[call-arg]
Variant(trigger="8")  # type: ignore[arg-type]
Variant(clock="loops")  # type: ignore[arg-type]
print(variant.guard_rewind)  # type: ignore[attr-defined]
