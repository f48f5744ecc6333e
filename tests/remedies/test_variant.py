"""What holds for every remedy in the table, and for the variant that joins their settings."""

import itertools

import pytest
from harness import generate, ours

from ihtox_eval.errors import InputError
from ihtox_eval.remedies import REMEDIES
from ihtox_eval.remedies.base import Ability
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.suite.variants import BUILT_IN

SOME = {"scale": 0, "c": 4, "clock": "loop", "trigger": 8, "dry_base": 2, "dry_multiplier": 1}


def test_the_constructor_and_the_parser_agree_on_every_mix_of_settings():
    refused = 0
    for size in range(len(SOME) + 1):
        for given in map(dict, itertools.combinations(SOME.items(), size)):
            try:
                parsed = Variant.parse(given)
            except InputError:
                refused += 1
                with pytest.raises(ValueError, match="would have no effect"):
                    Variant(**given)
            else:
                assert Variant(**given) == parsed == Variant.parse(parsed.model_dump())
                assert (parsed.descaling.factor(3) == 0) == ("scale" in given)
    assert refused == 64 - 4 * 3 * 3  # trigger needs its clock, and dry_base its multiplier


def test_a_truth_value_is_no_number():
    with pytest.raises(InputError, match="scale cannot be True"):
        Variant.parse({"scale": True})


def test_no_two_remedies_share_a_setting_or_a_variants_name():
    assert sum(len(r.model_fields) for r in REMEDIES.values()) == len(Variant.model_fields)
    assert sum(len(r.built_in) for r in REMEDIES.values()) == len(BUILT_IN) - 1


@pytest.mark.parametrize("name", REMEDIES)
def test_a_built_in_variant_turns_on_its_remedy_alone(name):
    for values in REMEDIES[name].built_in.values():
        assert list(Variant(**values).remedies) == [name]
    assert Variant(**BUILT_IN["baseline"]).is_untouched


@pytest.mark.parametrize("name", [n for n, r in REMEDIES.items() if Ability.LOGIT_HOOKS in r.needs])
def test_every_penalty_changes_a_looping_text_alike_on_both_paths(looping_checkpoint, name):
    lm = ours(looping_checkpoint, schedule="none", batch_size=4)
    untouched = generate(lm)
    lm.set_variant(Variant(**BUILT_IN[name]))
    assert untouched != generate(lm) == generate(lm, min_new_tokens=0)
