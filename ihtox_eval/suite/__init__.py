"""Runs variants of one model over the tasks. The entry point is `run.run_suite`."""
