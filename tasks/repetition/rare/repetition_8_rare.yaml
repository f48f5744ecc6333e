include: ../_task.yaml
task: repetition_8_rare
dataset_kwargs: {n: 8, vocabulary: rare}
