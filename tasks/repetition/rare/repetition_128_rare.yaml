include: ../_task.yaml
task: repetition_128_rare
dataset_kwargs: {n: 128, vocabulary: rare}
