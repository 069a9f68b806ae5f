# Half of a default run on a language with a high error rate. Pass --data and --output-dir.
model: whisper-tiny
# Also train the upper half of the encoder. For whisper-base use [0-2], and for small [0-5].
unfreeze_encoder: true
freeze: ["encoder.conv*", "encoder.layers.[0-1]"]
augment: [specaugment, speed]
max_epochs: 2
# With a trainable encoder, every validation has to encode its clips again.
val_every: 100
