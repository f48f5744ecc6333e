include: ../_task.yaml
task: repetition_4_rare
dataset_kwargs: {n: 4, vocabulary: rare}
