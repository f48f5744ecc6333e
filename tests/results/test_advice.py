"""The verdict's figures and sentences, on made-up runs."""

import re

import pytest
from logged_runs import Task, write_run

from ihtox_eval.estimates.shares import wilson_interval
from ihtox_eval.render.advice import advise
from ihtox_eval.render.ranking import tabulate
from ihtox_eval.results.runs import load_run

VARIANTS = {"baseline": {"schedule": "none"}, "dry": {"schedule": "none", "dry_multiplier": 0.8}}


@pytest.fixture
def verdict(tmp_path):
    def of(*stuck, samples=1):
        """For each variant, whether each prompt gets stuck. Its samples all agree."""
        runs = []
        for (name, variant), prompts in zip(VARIANTS.items(), stuck, strict=False):
            each = [(i, n, float(s)) for i, s in enumerate(prompts) for n in range(samples)]
            values = {"usable": [1 - s for *_, s in each], "stuck_rate": [s for *_, s in each]}
            docs = [{"cluster": f"c{i}", "sample": n} for i, n, _ in each]
            task = Task(values, lower=("stuck_rate",), docs=docs)
            folder = tmp_path / f"{len(prompts)}" / name
            write_run(folder, {"loops_custom": task}, variant=variant)
            runs.append(load_run(folder))
        (advice,) = advise(*tabulate(runs))
        return " ".join(advice.paragraphs)

    return of


def asked_for(verdict):
    return int(re.search(r"bout ([\d,]+) prompts", verdict)[1].replace(",", ""))


@pytest.mark.parametrize(("stuck", "prompts"), [(0, 2), (0, 40), (4, 4), (1, 4), (2, 4), (1, 50)])
def test_as_many_prompts_as_it_asks_for_give_the_share_within_5_points(verdict, stuck, prompts):
    def margin(count):
        share = stuck / prompts
        return max(abs(end - share) for end in wilson_interval(share * count, count))

    needed = asked_for(verdict([1] * stuck + [0] * (prompts - stuck)))
    assert margin(needed) <= 0.05 < margin(0.9 * needed)


def test_no_stuck_reply_in_73_prompts_is_enough(verdict):
    assert asked_for(verdict([0] * 72)) == 73
    assert "large enough" in verdict([0] * 73)


def test_samples_that_all_agree_make_four_prompts_no_more_certain(verdict):
    said = verdict([1] * 4, [0] * 4, samples=8)
    assert "too small to tell this gain from chance (p = 0.12)" in said  # 2 in 2⁴
    assert asked_for(said) > 6
    assert "large enough to tell" in verdict([1] * 6, [0] * 6, samples=8)


def test_one_variant_does_not_speak_for_all(verdict):
    assert "The variant dry_multiplier=0.8 gives no more usable replies" in verdict([0, 1], [1, 1])
    assert "gives more usable replies: 67%" in verdict([0, 1, 1], [0, 0, 1])


def test_derailed_replies_get_their_causes_and_no_advice_to_raise_the_limit(tmp_path):
    values = {"usable": [1, 0, 0, 0], "derailed": [0, 1, 1, 1], "garbage_rate": [0, 1, 0, 0]}
    values |= {"stuck_rate": [0] * 4, "cut_off_rate": [0] * 4}
    write_run(tmp_path, {"loops_custom": Task(values)}, variant=VARIANTS["baseline"])
    (advice,) = advise(*tabulate([load_run(tmp_path)]))
    said = " ".join(advice.paragraphs)
    assert re.search(r"25% of the replies derailed into garbage[^%]* the quantization", said)
    assert re.search(r"50% of the replies derailed past [^%]* the chat template", said)
    assert "--max-tokens" not in said
