include: ../_task.yaml
task: repetition_256_common
dataset_kwargs: {n: 256, vocabulary: common}
