include: ../_task.yaml
task: repetition_4_common
dataset_kwargs: {n: 4, vocabulary: common}
