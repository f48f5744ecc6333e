"""The watcher: whether a reply is stuck, while it streams and once it has ended."""

from ihtox_eval.text.watching.cycles import watch_conversation
from ihtox_eval.text.watching.finished import watch
from ihtox_eval.text.watching.verdict import Stuck
from ihtox_eval.text.watching.watcher import Watcher

__all__ = ["Stuck", "Watcher", "watch", "watch_conversation"]
