include: ../_task.yaml
task: repetition_32_common
dataset_kwargs: {n: 32, vocabulary: common}
