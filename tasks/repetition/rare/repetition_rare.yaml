include: ../_group.yaml
group: repetition_rare
task:
  - repetition_2_rare
  - repetition_4_rare
  - repetition_8_rare
  - repetition_16_rare
  - repetition_32_rare
  - repetition_64_rare
  - repetition_128_rare
  - repetition_256_rare
  - repetition_512_rare
