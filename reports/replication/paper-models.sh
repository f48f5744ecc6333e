#!/usr/bin/env bash
# The experiments of arXiv:2505.13514 on its own five models, for a machine with a GPU.
# NOT RUN BY US: we had no GPU, and tested these architectures on tiny random weights only.
#
#   reports/replication/paper-models.sh OUTPUT [options of ihtox suite]
#
# Run it again to resume. Llama and Gemma need access on the hub (`hf auth login`). Traces are in
# float32, in which the weights of Gemma-2-9B alone take 37 GB. HumanEval+ runs the model's code,
# so it is left out unless you add --confirm-run-unsafe-code.
set -euo pipefail

output=${1:?Name a folder for the results.}
shift
variants=$(dirname "$0")/variants.yaml

for model in \
  Qwen/Qwen2.5-1.5B-Instruct \
  Qwen/Qwen2.5-3B-Instruct \
  Qwen/Qwen2.5-7B-Instruct \
  meta-llama/Meta-Llama-3-8B-Instruct \
  google/gemma-2-9b-it; do
  folder=$output/${model##*/}
  ihtox heads "$model" -o "$folder/heads.json"
  [ -f "$folder/trace/entropy.png" ] || ihtox trace "$model" -o "$folder/trace" \
    --tasks repetition_512,arc_challenge,mmlu_pro --variants baseline,log --same-text \
    --limit 64 --patched-steps 8 --model-args dtype=float32,batch_size=4
  ihtox suite "$model" -o "$folder/suite" --variants "$variants" --preset full "$@"
done
