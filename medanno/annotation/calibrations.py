"""The confidence's weights for the encoders that they were fitted for, by `benchmarks/form_annotator.py calibrate`."""

from pathlib import Path
from typing import Any

import yaml

LABSE = "sentence-transformers/LaBSE"
MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"

CURRENT: dict[str, Any] = {
    "encoder": [LABSE, MPNET, ENGLISH],
    "encoder_weights": [3.0, 2.0, 3.0],
    "reading_weights": [0.5, 0.5, 1.0],
    "spelling": 0.2,
    "section": 0.2,
    "structure": True,
    "confidence_weights": {
        "best_bias": -3.487,
        "best_cosine": 6.038,
        "best_odds": 0.12,
        "best_bonus": 0.476,
        "best_is_twin": 0.377,
        "best_twins": -1.111,
        "other_bias": -3.315,
        "other_cosine": 1.517,
        "other_odds": 0.241,
        "other_gap": 8.607,
        "other_likeness": -0.537,
        "other_near_copy": -8.598,
        "other_best_cosine": 3.898,
        "other_best_odds": -0.013,
        "best_spelling": -2.52,
        "best_lowest": -3.948,
        "best_rivalry": -9.758,
        "best_asked": -0.901,
        "best_named": 0.104,
        "best_lead": 7.374,
        "other_spelling": -1.997,
        "other_lowest": -5.513,
        "other_rivalry": -2.278,
        "other_asked": 1.949,
        "other_named": -0.655,
        "other_lead": 6.873,
        "none_bias": 1.581,
        "none_cosine": -1.93,
        "none_odds": 0.034,
        "none_bonus": 5.375,
        "none_spelling": 0.171,
        "none_lowest": 1.173,
        "none_rivalry": 1.442,
        "none_asked": -0.584,
        "none_named": -0.337,
        "none_lead": -2.071,
        "none_most_asked": 0.661,
        "none_words": -0.694,
        "none_unused": 1.004,
        "none_untranslated": 0.014,
    },
}
FAST: dict[str, Any] = yaml.safe_load((Path(__file__).parents[1] / "recipes/forms/fast.yaml").read_bytes())["model"]
# Those of earlier releases, which their checkpoints have.
TWO_ENCODERS: dict[str, Any] = {
    "encoder": [LABSE, MPNET],
    "encoder_weights": [3.0, 2.0],
    "spelling": 0.35,
    "section": 0.2,
    "confidence_weights": {
        "best_bias": -1.961,
        "best_cosine": 5.619,
        "best_odds": 0.343,
        "best_bonus": 0.548,
        "best_is_twin": 0.587,
        "best_twins": -1.474,
        "other_bias": -3.341,
        "other_cosine": 1.892,
        "other_odds": 0.356,
        "other_gap": 3.411,
        "other_likeness": -0.766,
        "other_near_copy": 3.063,
        "other_best_cosine": 2.222,
        "other_best_odds": -0.134,
        "best_spelling": -2.865,
        "best_lowest": -4.49,
        "best_rivalry": -9.157,
        "best_lead": 2.933,
        "other_spelling": -2.995,
        "other_lowest": -3.793,
        "other_rivalry": -0.435,
        "other_lead": 10.113,
    },
}
RELEASE_0_1: dict[str, Any] = {
    "encoder": [LABSE, MINILM],
    "encoder_weights": [3.0, 1.0],
    "spelling": 0.0,
    "section": 0.0,
    "confidence_weights": {
        "best_bias": -2.84,
        "best_cosine": 3.704,
        "best_odds": 0.497,
        "best_bonus": -0.978,
        "best_is_twin": 0.351,
        "best_twins": -1.062,
        "other_bias": -4.921,
        "other_cosine": 6.432,
        "other_odds": 0.333,
        "other_gap": 5.093,
        "other_likeness": 1.343,
        "other_near_copy": 6.9,
        "other_best_cosine": -3.806,
        "other_best_odds": 0.271,
    },
}
CALIBRATIONS = (CURRENT, FAST, TWO_ENCODERS, RELEASE_0_1)
