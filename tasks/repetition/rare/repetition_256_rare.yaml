include: ../_task.yaml
task: repetition_256_rare
dataset_kwargs: {n: 256, vocabulary: rare}
