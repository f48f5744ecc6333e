"""Reading lm-eval's output: results files, samples, and the runs that they make up."""

from ihtox_eval.results.runs.loading import Run, left_out, load_run, load_runs

__all__ = ["Run", "left_out", "load_run", "load_runs"]
