import numpy as np
import pytest

from pyrogrove.datasets.simulation import simulate_planted, simulate_regions


def test_the_papers_simulation():
    X, y, truth = simulate_regions(3000, random_state=0)
    assert (truth[:15].sum(), truth[15:].sum()) == (64, 36)
    assert X[:, truth].var() == pytest.approx(0.5, rel=0.03) and X[:, ~truth].var() == pytest.approx(
        0.25, rel=0.03
    )
    assert np.corrcoef(X[:, 15, 15], X[:, 16, 16])[0, 1] == pytest.approx(np.exp(-1), abs=0.05)
    square, triangle = X[:, 3:11, 3:11].mean((1, 2)), X[:, 15:][:, truth[15:]].mean(1)
    np.testing.assert_array_equal(y, 6 * np.sin(1 + 3 * square) - 3 * np.exp(triangle) - 2 > 0)


def test_a_planted_effect_explains_the_share_asked_for():
    effect = np.zeros((5, 4, 3))
    effect[1:3, 2] = 1
    X, y, truth = simulate_planted(effect, 4000, r2=0.4, random_state=0)
    assert np.corrcoef(X[:, truth].sum(1), y)[0, 1] ** 2 == pytest.approx(0.4, abs=0.04)
    assert not simulate_planted(effect, 10, r2=0).truth.any()
