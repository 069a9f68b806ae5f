# Learning rates per optimizer on a low-resource language. max_steps equalizes training time.
model: whisper-tiny
encoder_layers: 0
optimizer: turbo_muon
max_steps: 45
val_every: 1000
rolling_every: 1000
best_keep: 1
asha: false
parallel: 2
variants:
  muon-1.4e-3: {lr_muon: 1.4e-3, lr_adamw: 1.4e-4}
  muon-3e-3: {lr_muon: 3.0e-3, lr_adamw: 1.4e-4}
  adamw-2e-4: {optimizer: adamw, lr_adamw: 2.0e-4, lr_muon: 0, max_steps: 54}
  adamw-6e-4: {optimizer: adamw, lr_adamw: 6.0e-4, lr_muon: 0, max_steps: 54}
  lora-5e-3: {lora_rank: 16, lr_muon: 5.0e-3, lr_adamw: 0, max_steps: 64}
  lora-1.5e-2: {lora_rank: 16, lr_muon: 1.5e-2, lr_adamw: 0, max_steps: 64}
