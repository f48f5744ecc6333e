include: ../_task.yaml
task: repetition_32_rare
dataset_kwargs: {n: 32, vocabulary: rare}
