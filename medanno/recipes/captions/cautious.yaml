description: says only what the image gives evidence for; --model.caution trades detail against errors
system: captions/expected
model: {caution: 0.13, doubt_weight: 0.2, abstain: true}
