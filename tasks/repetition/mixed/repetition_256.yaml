include: ../_task.yaml
task: repetition_256
dataset_kwargs: {n: 256, vocabulary: mixed}
