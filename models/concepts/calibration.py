"""From raw scores to probabilities, and from those to the set of concepts with the best expected F1."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

CANDIDATES = 40
MAX_SCORES = 400_000  # To fit to: the few weights need no more, and a score takes 500 bytes.
KNOTS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7)


class Calibrator(nn.Module):
    """One logistic model for all concepts, because most are too rare for a model of their own.

    It is piecewise linear in the score, with slopes that depend on how common the concept is.
    """

    weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(2 * (len(KNOTS) + 2), dtype=torch.float64))

    def forward(self, scores: Tensor, cases: Tensor) -> Tensor:
        """`cases` is the number of training cases with each score's concept."""
        plain, by_frequency = (_along(scores, weights) for weights in self.weights.view(2, -1))
        return (plain + by_frequency * cases.log1p()).sigmoid()

    def fit(self, scores: Tensor, cases: Tensor, truth: Tensor, penalty: float = 0.1) -> None:
        """Cells whose `truth` is -1 are left out."""
        from sklearn.linear_model import LogisticRegression

        step = math.ceil(scores.numel() / MAX_SCORES)
        scores, cases, truth = scores[::step], cases[::step], truth[::step]
        is_known = truth >= 0
        terms = _terms(scores[is_known], cases[is_known])
        # Two made-up rows, a miss at score 0 and a hit at 1, let it fit tiny data that has only one of the two.
        anchors = _terms(scores.new_tensor([0, 1]), cases.new_ones(2))
        outcomes = torch.cat([truth[is_known], truth.new_tensor([0, 1])])
        model = LogisticRegression(C=1 / penalty, fit_intercept=False, solver="newton-cholesky", tol=1e-8)
        model.fit(torch.cat([terms, anchors]).cpu().numpy(), outcomes.cpu().numpy())
        self.weights.copy_(torch.from_numpy(model.coef_[0]))


def fit_normal(probabilities: Tensor, is_normal: Tensor) -> list[float]:
    """The slope and the bias of `normal_probability`. Empty unless some of the images are normal, and some are not."""
    from sklearn.linear_model import LogisticRegression

    if is_normal.all() or not is_normal.any():
        return []
    model = LogisticRegression(tol=1e-8).fit(_none_logit(probabilities).cpu().numpy(), is_normal.cpu().numpy())
    return [float(model.coef_[0, 0]), float(model.intercept_[0])]


def normal_probability(probabilities: Tensor, weights: Sequence[float]) -> Tensor | None:
    """(images, 1): the probability that an image has no concept. It is calibrated, because concepts are correlated."""
    return (weights[0] * _none_logit(probabilities) + weights[1]).sigmoid() if weights else None


def best_expected_sets(
    probabilities: Tensor, unlisted: float, allowed: Tensor | None = None, normal: Tensor | None = None
) -> Tensor:
    """Which of (images, candidates) to predict. `unlisted` is how many gold concepts an image has beyond those.

    The best set is always some top k of the `allowed`. Its expected F1 is taken as the ratio of the expectations,
    given that the image is not normal. That of the empty set is `normal`, the probability that it is.
    """
    eligible = probabilities if allowed is None else probabilities * allowed
    ranked, order = eligible.sort(dim=1, descending=True, stable=True)
    sizes = torch.arange(1, ranked.shape[1] + 1, device=ranked.device)
    normal = torch.zeros_like(ranked[:, :1]) if normal is None else normal
    gold_size = (probabilities.sum(1, keepdim=True) + unlisted) / (1 - normal).clamp(min=1e-9)
    best_f1, best = (2 * ranked.cumsum(1) / (sizes + gold_size)).max(1, keepdim=True)
    return torch.zeros_like(order, dtype=torch.bool).scatter(1, order, (sizes <= best + 1) & (best_f1 >= normal))


def _none_logit(probabilities: Tensor) -> Tensor:
    return (1 - probabilities).prod(1, keepdim=True).logit(eps=1e-6)


def _along(scores: Tensor, weights: Tensor) -> Tensor:
    """Half of `_terms` times its weights, without holding the terms."""
    return sum(
        (weights[2 + n] * (scores - knot).relu() for n, knot in enumerate(KNOTS)), weights[0] + weights[1] * scores
    )


def _terms(scores: Tensor, cases: Tensor) -> Tensor:
    shape = torch.stack([torch.ones_like(scores), scores, *((scores - knot).relu() for knot in KNOTS)], dim=-1)
    return torch.cat([shape, shape * cases.log1p()[..., None]], dim=-1)
