include: ../_task.yaml
task: repetition_8_common
dataset_kwargs: {n: 8, vocabulary: common}
