description: a weighted vote of the k nearest images, tuned on validation (evaluation-only)
system: concepts/knn
model: {abstain: true}
