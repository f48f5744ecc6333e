include: ../_group.yaml
group: repetition_common
task:
  - repetition_2_common
  - repetition_4_common
  - repetition_8_common
  - repetition_16_common
  - repetition_32_common
  - repetition_64_common
  - repetition_128_common
  - repetition_256_common
  - repetition_512_common
