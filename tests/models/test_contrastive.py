import pytest
import torch
from torch.nn.functional import normalize

from medanno.models.concepts.supcon import same_class, supcon_loss, views

LABELS = torch.tensor([[1, 1, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 0, 0, 1], [0, 0, 1, 0], [0, 0, 0, 0.0]])


@pytest.mark.parametrize(("positives", "partners"), [("same", [0, 1]), ("overlap", [0, 1, 2]), ("any", [0, 1, 2, 3])])
def test_what_the_same_class_means(positives, partners):
    is_same = same_class(LABELS, positives, min_overlap=0.5)
    assert is_same[0].nonzero().flatten().tolist() == partners
    assert is_same[5].nonzero().flatten().tolist() == [5]


@pytest.mark.parametrize("positives", ["same", "overlap", "any"])
def test_the_loss_is_that_of_a_naive_loop(positives):
    torch.manual_seed(0)
    is_same = same_class(LABELS.repeat_interleave(2, 0), positives, 0.5)
    projections = torch.randn(len(is_same), 8)
    unit, losses = normalize(projections), []
    for anchor in range(len(unit)):
        others = [other for other in range(len(unit)) if other != anchor]
        total = sum(torch.exp(unit[anchor] @ unit[other] / 0.1) for other in others)
        if terms := [-torch.log(torch.exp(unit[anchor] @ unit[p] / 0.1) / total) for p in others if is_same[anchor, p]]:
            losses.append(sum(terms) / len(terms))
    assert supcon_loss(projections, is_same, 0.1).item() == pytest.approx((sum(losses) / len(losses)).item(), rel=1e-5)


def test_a_batch_of_one_class_has_no_loss_and_can_step():
    projections = torch.randn(4, 8, requires_grad=True)
    loss = supcon_loss(projections, torch.ones(4, 4, dtype=torch.bool), 0.1)
    loss.backward()
    assert loss.item() == 0 and not projections.grad.any()


def test_each_variant_blurs_one_band():
    torch.manual_seed(0)
    half = torch.rand(1, 3, 32, 16) * 255
    pixels = torch.cat([half, half.flip(3)], dim=3)  # Symmetric, so that a flip changes nothing.
    changed = (views(pixels, ["a"], max_rotation=0, blur=0.05) - pixels).abs().amax((1, 3)) > 1
    assert [rows.nonzero().flatten().tolist() for rows in changed] == [
        [],
        *(list(range(b, b + 8)) for b in (0, 8, 16, 24)),
    ]


def test_an_images_views_depend_on_its_seed_alone():
    pixels = torch.rand(2, 3, 16, 16) * 255
    alone = views(pixels[1:], ["b"], 10, 0.05)
    assert torch.allclose(views(pixels, ["a", "b"], 10, 0.05)[5:], alone, atol=1e-3)
    assert not torch.allclose(views(pixels[1:], ["c"], 10, 0.05), alone, atol=1)
