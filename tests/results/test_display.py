"""How shares, intervals and others' text are shown, in every command alike."""

import random
import subprocess
import sys

import pytest

from ihtox_eval.messages import printable
from ihtox_eval.render.display import CONFIDENCE, percent, points, with_interval
from ihtox_eval.render.tables import csv_table, text_table


@pytest.mark.parametrize("digits", [0, 1, 2])
def test_a_share_reads_as_none_or_all_only_if_it_is(digits):
    draw = random.Random(0)
    for total in (draw.randrange(2, 10 ** (digits + 4)) for _ in range(300)):
        for count in (0, 1, draw.randrange(total), total - 1, total):
            shown = float(percent(count / total, digits).removesuffix("%"))
            assert shown == pytest.approx(100 * count / total, abs=0.51 / 10**digits)
            assert (shown == 0, shown == 100) == (count == 0, count == total)


def test_an_interval_has_the_style_of_its_value():
    assert with_interval(0.12, (0.004, 0.3), percent, CONFIDENCE) == (
        "12% (95% interval 0.40% to 30%)"
    )
    assert with_interval(0.05, (-0.001, 0.1), points) == "+5 (+0 to +10)"


def test_only_characters_that_hide_or_act_are_escaped():
    harmless = "می\u200cخواهم 👩\u200d💻 5\u00a0km\t我\u3000们\n"
    assert printable(harmless) == harmless
    assert printable("\x1b[2J\u202e\u200b\ud800\n", keep="") == r"\x1b[2J\u202e\u200b\ud800\n"


def test_a_cell_stays_one_harmless_cell():
    assert text_table(["a", "n"], [["x\ny", "10"]]) == ["a      n", r"x\ny  10"]
    assert csv_table(["a", "n"], [["=1+1", -1]]) == "a,n\n'=1+1,-1\n"


def test_checking_a_reports_files_loads_no_slow_library():
    modules = "results.runs", "render.report", "render.tune", "suite.tuning.outcomes"
    code = "".join(f"import ihtox_eval.{module}; " for module in modules)
    code += "import sys; print({'scipy', 'matplotlib', 'torch', 'lm_eval'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
