# Optimizer and learning rate in full runs of a wider model, on a low-resource language.
model: whisper-base
encoder_layers: 0
optimizer: turbo_muon
max_epochs: 3
val_every: 1000
rolling_every: 1000
best_keep: 1
asha: false
parallel: 2
variants:
  muon-7.6e-4: {lr_muon: 7.6e-4}
  muon-1.5e-3: {lr_muon: 1.5e-3}
  adamw: {optimizer: adamw}
