"""Holding back the text of a stream while it may be copies that a repair would drop."""

from ihtox_eval.text.items import last_new_end
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.text.watching import watch
from ihtox_eval.text.watching.asked import Asked
from ihtox_eval.text.watching.patience import Loop

SUSPICIOUS = 40
"""A loop is suspected while the last so many characters, digits aside, have been said before."""
MAX_HELD = 8000
"""The most characters that are held back. It covers the evidence that any kind of loop needs."""
_RECENT, _FRESH = 4000, 12
_CHECK_EVERY = 400  # characters
_NO_DIGITS = str.maketrans("", "", "0123456789")


class Holdback:
    """One part of a reply, and how much of it has been sent."""

    def __init__(self, asked: Asked) -> None:
        self._asked, self.sent = asked, 0
        self.restart("")

    def restart(self, kept: str) -> None:
        """The reply has gone back to `kept`, which starts with all that was sent."""
        self._length, self._new = len(kept), [kept[self.sent :]]
        self._tail = kept[: self.sent][-_RECENT:]
        self._recent = self._tail.translate(_NO_DIGITS)
        self._unsent = self._unread = ""  # the second is not yet in `_tail` and `_recent`
        self._is_wanted, self._checked_at, self._clear_until = False, len(kept), 0

    def __len__(self) -> int:
        return self._length

    def add(self, piece: str) -> None:
        self._new.append(piece)
        self._length += len(piece)

    def release(self, finished: bool, is_stuck: bool) -> str:
        """The text that may be sent now."""
        new = "".join(self._new)
        self._new.clear()
        self._unread += new
        if self._length <= self._clear_until and not is_stuck:
            self.sent = self._length
            return new
        self._tail = (self._tail + self._unread)[-_RECENT:]
        self._recent = (self._recent + self._unread.translate(_NO_DIGITS))[-_RECENT:]
        unsent, self._unread, self._clear_until = self._unsent + new, "", 0
        held = MAX_HELD if not finished and (is_stuck or self._is_suspected(len(unsent))) else 0
        count = max(len(unsent) - held, 0)
        self.sent, self._unsent = self.sent + count, unsent[count:]
        return unsent[:count]

    def _is_suspected(self, unsent: int) -> bool:
        recent = self._recent
        if len(recent) > _FRESH and recent.find(recent[-_FRESH:], 0, -1) < 0:
            # While these are among the last characters, the last characters are new.
            self._clear_until = self._length + SUSPICIOUS - _FRESH
            return False
        if len(recent) <= SUSPICIOUS or recent.find(recent[-SUSPICIOUS:], 0, -1) < 0:
            return False
        is_due = self._length - self._checked_at >= _CHECK_EVERY
        if is_due and (self._is_wanted or unsent >= _CHECK_EVERY):
            self._is_wanted, self._checked_at = self._would_be_kept(), self._length
        return not self._is_wanted

    def _would_be_kept(self) -> bool:
        """The guard drops neither items that differ nor copies that were asked for."""
        tail = self._tail
        if last_new_end(tail, 0) > len(tail) - _CHECK_EVERY // 2:
            return True
        stuck = watch(Reply(tail, ending=Ending.LENGTH))
        return bool(stuck and Loop(stuck, tail).wanted_copies(self._asked))
