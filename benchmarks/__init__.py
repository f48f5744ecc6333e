"""Side-by-side speed and memory measurements. Run `python -m benchmarks --help`."""
