include: ../_task.yaml
task: repetition_64_common
dataset_kwargs: {n: 64, vocabulary: common}
