# whisper-medium on Spanish Common Voice, on one Tesla P40. Pass --data and --output-dir.
# Batch size, step count, learning rates and intervals are resolved from the model and the corpus.
model: whisper-medium
language: es
accelerator: P40
# A P40 has no bf16, and runs fp16 at a 64th of the speed of fp32.
precision: fp32
# The encoder's gradients would double the time of a step.
freeze_encoder: true
# Over a million clips (train.tsv has a third of that), excluding dev and test speakers.
use_validated: true
# On a GPU this slow, steps after convergence cost days.
early_stop_patience: 8
