# Whether whisper-tiny's best settings transfer to a wider model, on a low-resource language.
model: whisper-base
encoder_layers: 0
optimizer: turbo_muon
max_steps: 40
lr_muon: 7.3e-4
val_every: 1000
rolling_every: 1000
best_keep: 1
asha: false
parallel: 2
variants:
  turbo-muon: {}
  adamw: {optimizer: adamw, max_steps: 52}
  trimmed-only: {packed_share: 0}
  muon-3e-4: {lr_muon: 3.0e-4}
  muon-2.5e-3: {lr_muon: 2.5e-3}
