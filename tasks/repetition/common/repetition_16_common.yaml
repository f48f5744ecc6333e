include: ../_task.yaml
task: repetition_16_common
dataset_kwargs: {n: 16, vocabulary: common}
