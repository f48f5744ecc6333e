include: ../_task.yaml
task: repetition_512_common
dataset_kwargs: {n: 512, vocabulary: common}
