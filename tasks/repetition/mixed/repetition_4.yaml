include: ../_task.yaml
task: repetition_4
dataset_kwargs: {n: 4, vocabulary: mixed}
