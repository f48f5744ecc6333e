include: ../_task.yaml
task: repetition_128_common
dataset_kwargs: {n: 128, vocabulary: common}
