"""Every task and metric that reports know: its title, its direction and what it means."""

from typing import NamedTuple


class Task(NamedTuple):
    title: str
    summary: str
    metric: str
    """The one that is gated and ranked."""


class Metric(NamedTuple):
    higher_is_better: bool | None
    """None for a descriptive metric, which is never gated or ranked."""
    summary: str
    is_graded: bool = False
    """Between 0 and 1, and no yes-or-no metric even where a run holds only those two."""


_REPEAT = "Asks for an exact number of copies of"
_OPEN = "Open-ended prompts: stories, lists, JSON, code and reasoning."
_CHECKED = "Requests for JSON, tool calls, code and reasoning, whose answers are checked."
_ASKED = "Requests whose right answers are regular or repetitive, such as fixtures and forms."
_PREFIXES = "Continues the start of a paragraph from Wikipedia."
_COPY = "Copies text from the prompt, word for word"

TASKS = {
    "loops_custom": Task("Your prompts", "The prompts of the file given to --prompts.", "usable"),
    "repetition": Task("Repetition", f"{_REPEAT} a word, letter, digit or symbol.", "control"),
    "repetition_common": Task("Common words", f"{_REPEAT} a common word.", "control"),
    "repetition_rare": Task("Rare words", f"{_REPEAT} a rare word.", "control"),
    "loops_checked": Task("Checked prompts", _CHECKED, "usable"),
    "loops_open": Task("Open prompts", _OPEN, "loop_rate"),
    "loops_wikitext": Task("WikiText prefixes", _PREFIXES, "loop_rate"),
    "loops_checked_tune": Task("Checked prompts (tuning)", _CHECKED, "usable"),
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
        True, "How near the number of copies is to the one asked for, from 0 to 1.", is_graded=True
    ),
    "exact": Metric(True, "The share of answers with just as many copies as asked for."),
    "under": Metric(False, "The share with too few copies."),
    "over": Metric(False, "The share with too many copies, which still stopped."),
    "runaway": Metric(False, "The share that did not stop before the limit."),
    "derailed": Metric(
        False, "The share that went on with other text, such as garbage or more turns."
    ),
    "garbage_rate": Metric(False, "The share that derailed into garbage."),
    "count": Metric(None, "The number of copies, capped at the limit."),
    "usable": Metric(True, "The share that end by themselves, unstuck, and pass their checks."),
    "cut_off_rate": Metric(False, "The share that were cut short, and neither stuck nor derailed."),
    "wrong_rate": Metric(False, "The share that end well, but fail a check of their prompt."),
    "unchecked": Metric(None, "The share whose prompt has no check, so that any text passes."),
    "tokens": Metric(None, "Tokens that the model generated for an answer."),
    "loop_rate": Metric(False, "The share of answers that hold an exact loop."),
    "stuck_rate": Metric(False, "The share of answers that end inside a loop of any kind."),
    "degenerate_rate": Metric(
        False, "The share that are stuck, pad a list with copies, or whose repair failed."
    ),
    "near_repeat_rate": Metric(False, "The share that repeat themselves with small changes."),
    "empty_rate": Metric(False, "The share of answers with nothing but white space."),
    "seq_rep_4": Metric(
        False, "The share of an answer's runs of four words that it has had.", is_graded=True
    ),
    "wasted_share": Metric(
        False, "The share of an answer's characters that loops waste.", is_graded=True
    ),
    "length": Metric(None, "Characters in an answer."),
    "failed": Metric(None, "The share of requests that failed, which count in no other figure."),
    "generated_perplexity": Metric(None, "How unlikely the untouched model finds the answers."),
    "answer_loop_rate": Metric(False, "The share of a benchmark's answers with an exact loop."),
    "answer_length": Metric(None, "Characters in a benchmark's answer."),
    "exact_match": Metric(True, "The share of answers that are exactly right."),
    "word_perplexity": Metric(False, "How unlikely the model finds the text, for each word."),
    "acc_norm": Metric(True, "The share answered rightly, by likelihood for each character."),
    "pass_plus": Metric(True, "The share of programs that pass all tests."),
    "pass_base": Metric(True, "The share of programs that pass HumanEval's original tests."),
    "timed_out": Metric(False, "The share of programs that ran out of time."),
}
