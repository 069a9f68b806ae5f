# Ablations against the defaults. max_steps roughly equalizes training time on a CPU. Pass --data.
model: whisper-tiny
encoder_layers: 0
optimizer: turbo_muon
max_steps: 40
val_every: 1000
rolling_every: 1000
best_keep: 1
asha: false
parallel: 2
search:
  seed: {grid: [0, 1]}
variants:
  turbo-muon: {}
  adamw: {optimizer: adamw, max_steps: 48}
  trimmed-only: {packed_share: 0}
  no-timestamps: {timestamp_share: 0}
  prompts: {prompt_share: 0.3}
  augmented: {augment: [specaugment, speed, noise]}
  lora: {lora_rank: 16, max_steps: 46}
  unfrozen: {unfreeze_encoder: true, max_steps: 24}
