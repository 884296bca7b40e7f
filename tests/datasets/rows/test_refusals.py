"""What is certain to spoil a fit is refused, and skewed data are not."""

import numpy as np
import pandas as pd
import pytest

from pyrogrove.datasets.rows.check import check_image_rows, check_table_rows

DRAWS = {
    "age": lambda rng, size: rng.normal(60, 10, size),
    "score": lambda rng, size: 1.0 * rng.integers(0, 36, size),
    "flag": lambda rng, size: 1.0 * rng.integers(0, 2, size),
    "cost": lambda rng, size: rng.lognormal(8, 1.5, size).round(),
    "volume": lambda rng, size: rng.lognormal(1, 2, size),
    "stay": lambda rng, size: 1.0 * rng.negative_binomial(0.5, 0.05, size),
}


def look(table, kind="numbers"):
    return check_table_rows(table[:, 1:], ["a", "b", "c"], table[:, 0], kind, pd.RangeIndex(len(table)))


@pytest.mark.parametrize("column", [0, 2])
@pytest.mark.parametrize(
    ("draw", "value", "rows"),
    [
        ("age", 9999, 1),
        ("age", -999, 1),
        ("age", 999.9, 1),
        ("age", 8888, 60),
        ("age", 61_000, 1),
        ("score", 99, 3),
        ("flag", -9, 5),
        ("flag", 999, 1),
        ("cost", -999, 1),
        ("stay", 9999, 1),
    ],
)
def test_a_code_or_a_gross_error_is_refused(draw, value, rows, column):
    table = DRAWS[draw](np.random.default_rng(0), (100, 4))
    table[7 : 7 + rows, column] = value
    (found,) = look(table).refusals
    assert (found.kind, found.facts["rows"]) == (
        "far_inputs" if column else "far_outcomes",
        [*range(7, 7 + rows)],
    )


def test_a_code_among_values_like_it_is_a_value():
    table = DRAWS["cost"](np.random.default_rng(0), (100, 4))
    table[:2] = [[999], [9999]]
    assert not look(table).findings


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("rows", [25, 200])
def test_clean_tables_are_quiet(draw, rows):
    rng = np.random.default_rng(0)
    assert not any(look(DRAWS[draw](rng, (rows, 4))).findings for _ in range(30))


def test_a_family_with_heavy_tails_takes_any_outcome_but_a_code():
    table = np.random.default_rng(0).normal(size=(100, 4))
    table[3, 0] = 4321
    assert look(table).refusals and not look(table, "heavy tails").findings
    table[5, 0] = -999
    assert look(table, "heavy tails").refusals[0].facts["rows"] == [5]


@pytest.mark.parametrize(("usual", "odd"), [(1, 255), (255, 1), (100, 1)])
def test_the_smallest_lesion_is_refused_if_it_has_another_mark(usual, odd):
    maps = np.tril(np.full((40, 200), usual, "f4"))
    maps[0, 0] = odd
    none, names = np.zeros(40, bool), list(map(str, range(40)))
    assert [found.facts["rows"] for found in check_image_rows(maps, True, none, none, names).refusals] == [
        [0]
    ]
