# Both learning rates, over the range that suits tiny to medium. Pass --data and --model.
max_epochs: 1
samples: 12
search:
  lr_muon: {loguniform: [2.0e-5, 3.0e-3]}
  lr_adamw: {loguniform: [2.0e-6, 2.0e-4]}
