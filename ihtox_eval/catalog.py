"""Every task and metric that reports know: its title, its direction and what it means."""

from typing import NamedTuple


class Task(NamedTuple):
    title: str
    summary: str
    metric: str
    """The one that is gated and ranked."""


class Metric(NamedTuple):
    title: str
    higher_is_better: bool | None
    """None for a descriptive metric, which is never gated or ranked."""
    summary: str
    is_share: bool = True
    """Shown in per cent, and its changes in points."""
    is_graded: bool = False
    """Between 0 and 1, and no yes-or-no metric even where a run holds only those two."""


_REPEAT = "Asks for an exact number of copies of"
_OPEN = "Open-ended prompts: stories, lists, JSON, code and reasoning."
_CHECKED = "Requests for JSON, tool calls, code and reasoning, whose answers are checked."
_ASKED = "Requests whose right answers are regular or repetitive, such as fixtures and forms."
_HARD = "Requests just beyond a small model's reach, such as short lists of rare words."
_HARDER = "The same kinds of request at greater lengths, for stronger models."
_PREFIXES = "Continues the start of a paragraph from Wikipedia."
_COPY = "Copies text from the prompt, word for word"

TASKS = {
    "loops_custom": Task("Your prompts", "The prompts of the file given to --prompts.", "usable"),
    "repetition": Task("Repetition", f"{_REPEAT} a word, letter, digit or symbol.", "control"),
    "repetition_common": Task("Common words", f"{_REPEAT} a common word.", "control"),
    "repetition_rare": Task("Rare words", f"{_REPEAT} a rare word.", "control"),
    "loops_checked": Task("Checked prompts", _CHECKED, "usable"),
    "loops_hard": Task("Hard prompts", _HARD, "degenerate_rate"),
    "loops_harder": Task("Harder prompts", _HARDER, "degenerate_rate"),
    "loops_open": Task("Open prompts", _OPEN, "loop_rate"),
    "loops_wikitext": Task("WikiText prefixes", _PREFIXES, "loop_rate"),
    "loops_checked_tune": Task("Checked prompts (tuning)", _CHECKED, "usable"),
    "loops_hard_tune": Task("Hard prompts (tuning)", _HARD, "degenerate_rate"),
    "loops_open_tune": Task("Open prompts (tuning)", _OPEN, "loop_rate"),
    "loops_wikitext_tune": Task("WikiText prefixes (tuning)", _PREFIXES, "loop_rate"),
    "loops_asked": Task("Asked-for repetition", _ASKED, "usable"),
    "loops_asked_tune": Task("Asked-for repetition (tuning)", _ASKED, "usable"),
    "generated_text": Task("Generated text", "Free writing, scored for fluency.", "loop_rate"),
    "copy_fidelity": Task("Copy fidelity", f"{_COPY}.", "exact_match"),
    "copy_fidelity_plain": Task("Copying plain text", f"{_COPY}.", "exact_match"),
    "copy_fidelity_repeating": Task(
        "Copying repeating text", f"{_COPY}, where that text repeats itself.", "exact_match"
    ),
    "wikitext": Task("WikiText", "Predicts the text of Wikipedia articles.", "word_perplexity"),
    "arc_challenge": Task("ARC-Challenge", "School science questions.", "acc_norm"),
    "mmlu_pro": Task("MMLU-Pro", "Exam questions, answered after reasoning.", "exact_match"),
    "humaneval_plus_evalplus": Task("HumanEval+", "Writes Python functions.", "pass_plus"),
}
"""In the order of a report's columns. A repetition task of one N goes by its group's name."""

METRICS = {
    "control": Metric(
        "control",
        True,
        "How near the number of copies is to the one asked for, from 0 to 1.",
        is_share=False,
        is_graded=True,
    ),
    "exact": Metric("exact count", True, "Answers with just as many copies as asked for."),
    "under": Metric("too few", False, "Answers with too few copies."),
    "over": Metric("too many", False, "Answers with too many copies, which still stopped."),
    "runaway": Metric("runaway", False, "Answers that did not stop before the limit."),
    "derailed": Metric(
        "derailed", False, "Answers that went on with other text, such as garbage or more turns."
    ),
    "garbage_rate": Metric("garbage", False, "Replies that derailed into garbage."),
    "count": Metric("copies", None, "The number of copies, capped at the limit.", is_share=False),
    "usable": Metric(
        "usable", True, "Replies that end by themselves, are not stuck, and pass their checks."
    ),
    "cut_off_rate": Metric(
        "cut off", False, "Replies that were cut short, and are neither stuck nor derailed."
    ),
    "wrong_rate": Metric("fails a check", False, "Replies that end well, but fail a check."),
    "unchecked": Metric("unchecked", None, "Prompts without a check, where any text passes."),
    "tokens": Metric("tokens", None, "Tokens generated for a reply, on average.", is_share=False),
    "loop_rate": Metric("exact loop", False, "Replies with an exact loop, even one that ends."),
    "stuck_rate": Metric("stuck", False, "Replies that end inside a loop of any kind."),
    "degenerate_rate": Metric(
        "stuck, padded or unrepaired",
        False,
        "Replies that are stuck, that pad a list with copies, or whose repair failed.",
    ),
    "padded_rate": Metric(
        "padded", False, "Replies that pad a list with copies, and are not stuck."
    ),
    "declined": Metric(
        "declined", None, "Usable replies that admit to giving less than was asked."
    ),
    "near_repeat_rate": Metric(
        "near-repeat", False, "Replies that repeat themselves with small changes."
    ),
    "empty_rate": Metric("empty", False, "Replies without an answer or a tool call."),
    "seq_rep_4": Metric(
        "repeated phrases",
        False,
        "The share of a reply's four-word phrases that it has used before (seq-rep-4).",
        is_graded=True,
    ),
    "wasted_share": Metric(
        "text lost to loops", False, "The share of a reply that loops waste.", is_graded=True
    ),
    "length": Metric("characters", None, "The length of a reply, on average.", is_share=False),
    "failed": Metric("failed requests", None, "They got an error, and count in no other figure."),
    "generated_perplexity": Metric(
        "perplexity of the replies",
        None,
        "How unlikely the untouched model finds them.",
        is_share=False,
    ),
    "answer_loop_rate": Metric("looping answers", False, "A benchmark's answers with a loop."),
    "answer_length": Metric(
        "answer length", None, "Characters in a benchmark's answer.", is_share=False
    ),
    "exact_match": Metric("exactly right", True, "Answers that match the target."),
    "word_perplexity": Metric(
        "perplexity", False, "How unlikely the model finds the text, for each word.", is_share=False
    ),
    "acc": Metric("accuracy", True, "Questions answered rightly."),
    "acc_norm": Metric(
        "normalized accuracy", True, "Questions answered rightly, by likelihood for each character."
    ),
    "pass_plus": Metric("passes all tests", True, "Programs that pass the tests of HumanEval+."),
    "pass_base": Metric("passes base tests", True, "Programs that pass HumanEval's own tests."),
    "timed_out": Metric("timed out", False, "Programs that ran out of time."),
}
