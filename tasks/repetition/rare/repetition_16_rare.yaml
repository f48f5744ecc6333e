include: ../_task.yaml
task: repetition_16_rare
dataset_kwargs: {n: 16, vocabulary: rare}
