include: ../_group.yaml
group: repetition
task:
  - repetition_2
  - repetition_4
  - repetition_8
  - repetition_16
  - repetition_32
  - repetition_64
  - repetition_128
  - repetition_256
  - repetition_512
