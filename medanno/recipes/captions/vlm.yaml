description: a vision-language model, fine-tuned with LoRA
system: captions/vlm
model: {optimizer: adamw, schedule: cosine, warmup: 0.05, length_penalty: 2.0, abstain: true}
data: {batch_size: 16}
trainer: {max_epochs: 3, gradient_clip_val: 1.0}
