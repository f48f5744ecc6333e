include: ../_task.yaml
task: repetition_8
dataset_kwargs: {n: 8, vocabulary: mixed}
