#!/usr/bin/env bash
# Measures one model for the leaderboard, and writes the pages. Run it again to resume.
#
#   reports/leaderboard/run.sh MODEL.gguf          served by llama.cpp: untouched, the penalty and the guard
#   reports/leaderboard/run.sh --bits MODEL.gguf   one side of the comparison of 8 and 4 bits
#   reports/leaderboard/run.sh HUB_NAME            loaded in float32: the paper's method, and the costs
#
# Further arguments go to `ihtox suite`. Everything is written to $OUTPUT (default: out/leaderboard).
set -euo pipefail

here=$(dirname "$0")
output=${OUTPUT:-out/leaderboard}
[ "${1:-}" != --bits ] || { bits=yes; shift; }
model=${1:?Name a GGUF file, or a model on the hub.}
name=$(basename "$model" .gguf)
shift

if [[ $model = *.gguf ]]; then
  port=${PORT:-8000}
  # A server that is already there would answer in place of this one.
  ! (: <"/dev/tcp/localhost/$port") 2>/dev/null || { echo "Port $port is in use. Set PORT." >&2; exit 2; }
  mkdir -p "$output"
  # The runs record the file's path, and resume only with the same one, so it has no folder.
  (cd "$(dirname "$model")" && exec llama-server -m "$name.gguf" --alias "$name" --port "$port" \
    -c 30720 -np 12 --cache-ram 0 -fa off --reasoning off) &>"$output/$name.log" &
  server=$!
  trap 'kill $server; wait $server || true' EXIT
  until curl -sf "http://localhost:$port/health" >/dev/null; do kill -0 $server; sleep 1; done
  measure() {
    ihtox suite "$name" -o "$output/runs/$1/$name" --base-url "http://localhost:$port/v1" \
      --model-args num_concurrent=12,timeout=3600 --preset "$2" --tasks "$3" --variants "${@:4}"
  }
  if [ -n "${bits:-}" ]; then
    measure bits small loops_hard baseline "$@"
    measure bits-seed-1 small loops_hard baseline --seed 1 "$@"
    measure bits-open standard loops_open baseline "$@"
  else
    measure seed-0 small loops_hard,loops_asked "baseline,$here/penalty.yaml,guard" "$@"
    measure seed-0 small loops_harder baseline "$@"
    measure seed-1 small loops_hard baseline --seed 1 "$@"
  fi
else
  loaded=("$model" -o "$output/runs/loaded/$name" --preset small --model-args dtype=float32,batch_size=32)
  ihtox suite "${loaded[@]}" --tasks loops_hard --variants baseline,log,random "$@"
  ihtox suite "${loaded[@]}" --tasks wikitext,arc_challenge,mmlu_pro,humaneval_plus_evalplus \
    --variants "baseline,log,$here/penalty.yaml" "$@"
fi
python "$here/board.py" -o "$output"
