include: copy_fidelity_plain.yaml
task: copy_fidelity_repeating
metadata:
  version: 2.0
  half: repeating
