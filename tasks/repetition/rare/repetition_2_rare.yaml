include: ../_task.yaml
task: repetition_2_rare
dataset_kwargs: {n: 2, vocabulary: rare}
