#!/usr/bin/env bash
# Measures one model at five precisions through llama.cpp, and writes the report.
#
#   reports/quantization/run.sh model-F16.gguf    measure; run it again to resume
#   reports/quantization/run.sh                   only make the committed report again, from runs.zip
#
# llama-quantize and llama-server must be on the PATH. Runs and report go to $OUTPUT (default:
# out/quantization). With PUBLISH=1 they replace the committed ones.
set -euo pipefail

here=$(dirname "$0")
output=${OUTPUT:-out/quantization}
port=${PORT:-8000}
stored=$(mktemp -d)
trap 'rm -r "$stored"' EXIT

measure() (
  source=$1 type=$2 file=$output/$2.gguf
  if [ ! -f "$file" ]; then
    llama-quantize "$source" "$file.part" "$type" &>"$output/$type.quantize.log"
    mv "$file.part" "$file"
  fi
  llama-server -m "$file" --alias "$type" -c 32768 -np 16 --port "$port" &>"$output/$type.log" &
  server=$!
  trap 'kill $server; wait $server || true' EXIT
  until curl -sf "http://localhost:$port/health" >/dev/null; do kill -0 $server; sleep 1; done
  ihtox suite "$type" -o "$output/runs/$type" --base-url "http://localhost:$port/v1" \
    --prompts "$output/prompts.jsonl" --variants baseline,guard --max-tokens 512 --stop-stuck \
    --model-args num_concurrent=16
)

if [ $# -gt 0 ]; then
  # A server that is already there would answer in place of ours.
  ! (: <"/dev/tcp/localhost/$port") 2>/dev/null || { echo "Port $port is in use. Set PORT." >&2; exit 2; }
  mkdir -p "$output"
  # Files that were made from another model must not pass for this one's.
  [ -f "$output/source.sha256" ] || shasum -a 256 <"$1" >"$output/source.sha256"
  shasum -a 256 <"$1" | cmp -s - "$output/source.sha256" ||
    { echo "$output holds another model. Set OUTPUT to a new folder." >&2; exit 2; }
  head -q -n 64 "$here"/../../tasks/loops/{open,checked}_test.jsonl >"$output/prompts.jsonl"
  for type in Q2_K Q3_K_M Q4_K_M Q8_0 F16; do measure "$1" $type; done
  ihtox report "$output/runs" -o "$output" --reference F16
  [ -n "${PUBLISH:-}" ] || exit 0
  python "$here/../scrub.py" "$output/runs" "$stored/runs"
  python -m zipfile -c "$here/runs.zip" "$stored/runs"
fi
python -m zipfile -e "$here/runs.zip" "$stored"
ihtox report "$stored/runs" -o "$here" --reference F16 --max-prompts 20 \
  --title "Does quantization make Granite-4.0-350M loop?" >/dev/null
