include: ../_task.yaml
task: repetition_32
dataset_kwargs: {n: 32, vocabulary: mixed}
