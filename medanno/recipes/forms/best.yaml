description: "recommended: an English reading, the form as context, and a result size of its own (evaluation-only)"
system: forms/contextual
