include: ../_task.yaml
task: repetition_512
dataset_kwargs: {n: 512, vocabulary: mixed}
