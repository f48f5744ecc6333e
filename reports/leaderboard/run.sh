#!/usr/bin/env bash
# Measures the leaderboard again, and replaces the files beside this script.
#
#   reports/leaderboard/run.sh [OUTPUT]
#
# The whole runs, with their texts, go to OUTPUT (default: out/leaderboard). Run it again to resume.
# HumanEval+ runs the models' code on this machine.
set -euo pipefail

here=$(dirname "$0")
output=${1:-out/leaderboard}
mkdir -p "$output"

suite() {
  local model=SmolLM2-$1-Instruct dtype=$2
  shift 2
  ihtox suite "HuggingFaceTB/$model" -o "$output/$model" --preset small \
    --model-args "dtype=$dtype,batch_size=64" "$@" >/dev/null
}

all_tasks() {
  # A settings file's variant is named after the file.
  cp "$here/../remedies/SmolLM2-$1-Instruct/settings.json" "$output/loop_tuned.json"
  suite "$1" "$2" --confirm-run-unsafe-code \
    --variants "baseline,log,$output/loop_tuned.json,$here/SmolLM2-$1-Instruct.yaml"
}

all_tasks 135M float32
all_tasks 360M bfloat16
suite 1.7B bfloat16 --tasks repetition --variants baseline,log,loop,frequency_penalty

ihtox report "$output" -o "$here" --no-samples >/dev/null
python "$here/overview.py"
python "$here/../scrub.py" "$output" "$here/runs" --scores-only
