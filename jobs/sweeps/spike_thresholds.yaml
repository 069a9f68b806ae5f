# The z-score thresholds for clipping a gradient and dropping a batch. Pass --data and --model.
max_epochs: 1
search:
  spike_z: {grid: [2.0, 3.0]}
  spike_z_rollback: {grid: [4.0, 8.0]}
