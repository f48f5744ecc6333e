include: ../_task.yaml
task: repetition_64
dataset_kwargs: {n: 64, vocabulary: mixed}
