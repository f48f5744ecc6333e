include: copy_fidelity_plain.yaml
task: copy_fidelity_repeating
metadata:
  version: 1.0
  half: repeating
