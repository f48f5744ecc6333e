include: ../_task.yaml
task: repetition_2
dataset_kwargs: {n: 2, vocabulary: mixed}
