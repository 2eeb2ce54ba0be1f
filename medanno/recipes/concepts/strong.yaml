description: fine-tuning as today's winners do it, for a GPU
system: concepts/tagger
model:
  finetune: 1.0
  augment: [crop, jitter]
  pooling: gem
  optimizer: adamw
  weight_decay: 0.05
  lr: 0.0015
  encoder_lr: 0.0015
  schedule: cosine
  warmup: 0.1
  monitor: valid_f1
  patience: null
  abstain: true
data: {batch_size: 32}
trainer: {max_epochs: 12}
