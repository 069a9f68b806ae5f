# Learning rates per optimizer on a high-resource language. max_steps equalizes training time.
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
  muon-2.8e-4: {lr_muon: 2.8e-4, lr_adamw: 1.4e-5}
  muon-7e-4: {lr_muon: 7.0e-4, lr_adamw: 1.4e-5}
  adamw-2e-5: {optimizer: adamw, lr_adamw: 2.0e-5, lr_muon: 0, max_steps: 54}
  adamw-6e-5: {optimizer: adamw, lr_adamw: 6.0e-5, lr_muon: 0, max_steps: 54}
  lora-1e-3: {lora_rank: 16, lr_muon: 1.0e-3, lr_adamw: 0, max_steps: 64}
  lora-3e-3: {lora_rank: 16, lr_muon: 3.0e-3, lr_adamw: 0, max_steps: 64}
