include: ../_task.yaml
task: repetition_2_common
dataset_kwargs: {n: 2, vocabulary: common}
