"""Run benchmark rows and print one line of JSON for each. Exits 1 if float32 results disagree."""

import argparse
import json
import sys

from benchmarks import decoding, detection, evaluation, processes
from benchmarks.measure import Race, run_race
from benchmarks.workloads import MODEL, Bench

ROWS = {
    row.__name__: row
    for row in (
        *(decoding.ordinary, decoding.llama_16, decoding.llama_1, decoding.samplers),
        *(decoding.profile, decoding.stuck, decoding.long),
        processes.start,
        *(evaluation.default_batch, evaluation.best_batch, evaluation.lookup, evaluation.limit),
        *(evaluation.descaled, evaluation.arc),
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
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--llama-bench", help="llama.cpp's program llama-batched-bench")
    parser.add_argument("--gguf", help="the same model's file, with {dtype} in its name")
    options = parser.parse_args()
    disagreed = False
    for dtype in options.dtypes:
        bench = Bench(
            dtype,
            options.documents,
            options.budget,
            options.trials,
            options.model,
            options.llama_bench,
            options.gguf,
        )
        for name in options.rows:
            if name.startswith("llama") and not options.llama_bench:
                print(f"Skipping {name}: it needs --llama-bench and --gguf.", file=sys.stderr)
                continue
            row = ROWS[name](bench)
            if isinstance(row, Race):
                row = run_race(row, options.repeats, not options.no_sweep)
                disagreed |= dtype == "float32" and row["agrees"] is False
            print(json.dumps({"row": name, "dtype": dtype, **row}), flush=True)
    return int(disagreed)


sys.exit(main())
