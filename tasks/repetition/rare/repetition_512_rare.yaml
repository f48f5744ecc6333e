include: ../_task.yaml
task: repetition_512_rare
dataset_kwargs: {n: 512, vocabulary: rare}
