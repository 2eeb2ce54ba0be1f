description: the neighbour's caption that agrees best with the other neighbours' (evaluation-only)
base: captions/nn
model: {encoder: facebook/dinov2-small, k: 50, combine: consensus, abstain: true}
