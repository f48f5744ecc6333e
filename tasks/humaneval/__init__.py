"""HumanEval+, scored by evalplus."""
