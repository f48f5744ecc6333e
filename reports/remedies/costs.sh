#!/usr/bin/env bash
# Measures what descaling costs, puts the scores in costs.zip, and writes a report on all that is there.
#
#   reports/remedies/costs.sh 135M 360M 1.7B    measure these; run it again to resume
#   reports/remedies/costs.sh                   only write the report
#
# The report and the whole runs go to $OUTPUT (default: out/costs).
# HumanEval+ runs the models' code on this machine.
set -euo pipefail

here=$(dirname "$0")
output=${OUTPUT:-out/costs}
stored=$(mktemp -d)
trap 'rm -r "$stored"' EXIT
python -m zipfile -e "$here/costs.zip" "$stored"

# measure SIZE PRESET [options of `ihtox suite`]
measure() {
  local model=SmolLM2-$1-Instruct preset=$2 run
  shift 2
  ihtox suite "HuggingFaceTB/$model" -o "$output/$preset/$model" --preset "$preset" \
    --model-args dtype=float32,batch_size=64 "$@" >/dev/null
  for run in "$output/$preset/$model"/*/*/; do
    python "$here/../scrub.py" "$run" "$stored/runs/${run#"$output/$preset/"}" --scores-only
  done
  python -m zipfile -c "$here/costs.zip" "$stored/runs"
}

with_remedies() {
  # A settings file's variant is named after the file.
  mkdir -p "$output"
  cp "$here/SmolLM2-$1-Instruct/settings.json" "$output/loop_tuned.json"
  measure "$@" --confirm-run-unsafe-code \
    --variants "baseline,log,$output/loop_tuned.json,$here/SmolLM2-$1-Instruct/rival.yaml"
}

for size in "$@"; do
  case $size in
    135M) with_remedies 135M small ;;
    360M)
      with_remedies 360M small \
        --tasks repetition,loops_open,copy_fidelity,wikitext,arc_challenge,mmlu_pro,humaneval_plus_evalplus
      ;;
    1.7B) measure 1.7B quick --tasks repetition --variants baseline,log ;;
    *) echo "Unknown size $size. Choose from 135M, 360M and 1.7B." >&2; exit 2 ;;
  esac
done

ihtox report "$stored/runs" -o "$output" --no-samples --title "Descaling on SmolLM2: gains and costs"
