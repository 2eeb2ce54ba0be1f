description: "forms/best with one small encoder, on the English reading (evaluation-only)"
system: forms/contextual
model:
  encoder: [sentence-transformers/all-MiniLM-L6-v2]
  reading_weights: [1.0]
  spelling: 0.2
  section: 0.2
  structure: true
