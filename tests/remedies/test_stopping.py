"""Ending a reply early must give the verdict of letting it run."""

import pytest

from ihtox_eval import watch
from ihtox_eval.guard.supervisor import Stopping
from ihtox_eval.text.replies import Ending, Reply

ITEM = "Cape buffalo: a large, horned antelope with a white stripe, found in southern Africa."


def numbered(count):
    return "".join(f"{n}. {ITEM}\n\n" for n in range(1, count + 1))


def stopped_at(text):
    stopping = Stopping("", 4096)
    return next((i for i in range(0, len(text), 4) if stopping.feed(text[i : i + 4])), None)


@pytest.mark.parametrize("count", [20, 25, 30, 45, 60, 100])
def test_a_list_that_reaches_its_last_number_gets_the_same_verdict(count):
    text = numbered(count)
    in_full = watch(Reply(text, ending=Ending.STOP)) is not None
    assert (stopped_at(text) is not None) == in_full == (count > 50)


def test_endless_replies_are_still_ended():
    assert stopped_at(numbered(400)) < len(numbered(55))
    assert stopped_at(f"{ITEM} " * 100) < 2100
