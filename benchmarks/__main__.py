"""Run benchmark rows and print one line of JSON for each. Exits 1 if float32 results disagree."""

import argparse
import json
import sys

from benchmarks import detection, evaluation
from benchmarks.measure import Race, run_race
from benchmarks.workloads import Bench

ROWS = {
    row.__name__: row
    for row in (
        *(evaluation.default_batch, evaluation.best_batch, evaluation.lookup, evaluation.limit),
        *(evaluation.descaled, evaluation.prose_1, evaluation.prose_16, evaluation.arc),
        *(evaluation.mmlu_pro, evaluation.flips, evaluation.scaling),
        *(detection.shortlist, detection.exact, detection.memory),
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-sweep", action="store_true", help="only the peer's usual best")
    parser.add_argument("--documents", type=int, help="in place of each row's own number")
    parser.add_argument("--budget", type=int, help="new tokens, in place of each row's own")
    parser.add_argument("--trials", type=int, default=16, help="for head detection")
    options = parser.parse_args()
    disagreed = False
    for dtype in options.dtypes:
        bench = Bench(dtype, options.documents, options.budget, options.trials)
        for name in options.rows:
            row = ROWS[name](bench)
            if isinstance(row, Race):
                row = run_race(row, options.repeats, not options.no_sweep)
                disagreed |= dtype == "float32" and not row["agrees"]
            print(json.dumps({"row": name, "dtype": dtype, **row}), flush=True)
    return int(disagreed)


sys.exit(main())
