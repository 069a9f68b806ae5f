# whisper-large-v3-turbo on a GPU with bf16 and 24 GB or more. Pass --data and --output-dir.
model: whisper-large-v3-turbo
# Fail immediately if the cluster has no GPU, rather than train on its CPUs.
accelerator: gpu
early_stop_patience: 8
