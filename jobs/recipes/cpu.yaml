# whisper-base on CPUs only. Pass --data and --output-dir.
model: whisper-base
accelerator: cpu
# CPU runs are short and their batches small, so AdamW converges further in the same time.
optimizer: adamw
# Validation competes with training for cores.
val_samples: 200
