import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from vlrepro.metrics.distribution import f_scores
from vlrepro.metrics.pixels import ssim

MODES = 100 * torch.eye(10).repeat(30, 1) + torch.randn(300, 10, generator=torch.manual_seed(0))


def test_identical_sets_have_both_f_scores_one_and_distant_sets_zero():
    assert f_scores(MODES, MODES) == pytest.approx({"f_8": 1, "f_1_8": 1}, abs=1e-6)
    assert f_scores(MODES, MODES + 1000) == {"f_8": 0, "f_1_8": 0}
    assert f_scores(torch.ones(4, 3), torch.ones(4, 3))["f_8"] == pytest.approx(1, abs=1e-6)


def test_dropping_half_the_modes_costs_recall_and_inventing_them_costs_precision():
    half = MODES[MODES.argmax(1) < 5]
    high, low = 65 * 0.5 / (64 * 0.5 + 1), 65 * 0.5 / (64 + 0.5)
    assert f_scores(MODES, half) == pytest.approx({"f_8": low, "f_1_8": high}, abs=0.005)
    assert f_scores(half, MODES) == pytest.approx({"f_8": high, "f_1_8": low}, abs=0.005)


def test_ssim_agrees_with_the_papers_formula_on_scipys_filter():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 200, (2, 20, 20, 3), dtype=np.uint8)
    y = x + rng.integers(0, 50, x.shape, dtype=np.uint8)
    a, b = x.astype(float), y.astype(float)
    mean_a, mean_b, aa, bb, ab = (
        gaussian_filter(each, 1.5, radius=5, axes=(1, 2))[:, 5:-5, 5:-5]
        for each in (a, b, a * a, b * b, a * b)
    )
    above = (2 * mean_a * mean_b + 2.55**2) * (2 * (ab - mean_a * mean_b) + 7.65**2)
    below = (mean_a**2 + mean_b**2 + 2.55**2) * (aa - mean_a**2 + bb - mean_b**2 + 7.65**2)
    np.testing.assert_allclose(ssim(x, y), (above / below).mean((1, 2, 3)))
    np.testing.assert_allclose(ssim(x, x), 1)
