description: GPT-2 with the image as a prefix
system: captions/prefix
model: {encoder: facebook/dinov2-small, lr: 0.0001, no_repeat: 3, abstain: true}
data: {batch_size: 12}
trainer: {max_epochs: 15, gradient_clip_val: 1.0}
