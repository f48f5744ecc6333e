include: ../_task.yaml
task: repetition_64_rare
dataset_kwargs: {n: 64, vocabulary: rare}
