include: ../_task.yaml
task: repetition_128
dataset_kwargs: {n: 128, vocabulary: mixed}
