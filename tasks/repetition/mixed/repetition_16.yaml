include: ../_task.yaml
task: repetition_16
dataset_kwargs: {n: 16, vocabulary: mixed}
