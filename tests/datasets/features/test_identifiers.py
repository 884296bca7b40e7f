"""A serial number is no feature, and a measurement without ties is one."""

import numpy as np
import pandas as pd
import pytest

from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.groupings import participant_codes
from pyrogrove.datasets.features.identifiers import is_identifier

RNG = np.random.default_rng(0)
SERIAL = np.arange(1001, 1121)
SPARSE = RNG.choice(10**7, 120, replace=False)

pytestmark = pytest.mark.filterwarnings("ignore:Left out")


def is_used(name, values, **options):
    table = pd.DataFrame({name: values, "marker": RNG.normal(size=len(values))})
    encoding = Encoding.learn(table, impute=True, **options)
    return 0 in encoding.source[encoding.features]


@pytest.mark.parametrize(
    "name",
    ["eid", "f.eid", "RID", "PATNO", "MRN", "record_id", "SUBJID", "subjectNumber", "Case No.", "id_patient"],
)
def test_the_name_tells_ids_that_lie_far_apart(name):
    assert not is_used(name, SPARSE) and not is_used(name, SPARSE.astype(float))
    assert is_used(name, SPARSE, keep=[name])


@pytest.mark.parametrize(
    "values",
    [
        SERIAL,
        SERIAL[:20],
        RNG.permutation(SERIAL)[:60],
        np.r_[SERIAL[:60], SERIAL[:60] + 5000],
        np.r_[SERIAL, SERIAL[:2]],
        np.r_[SERIAL, np.nan],
        SERIAL.astype(str),
    ],
)
def test_the_values_tell_a_serial_number_under_any_name(values):
    assert not is_used("Lfd", values)
    assert is_used("Lfd", values, keep="Lfd")


def test_a_participants_number_that_repeats_is_no_feature():
    assert not is_used("RID", np.repeat(SPARSE[:30], 4))


def test_a_serial_number_in_an_array():
    assert Encoding.learn(np.c_[SERIAL, RNG.normal(size=120)], impute=True).names == ("x1",)
    assert Encoding.learn(SERIAL[:, None], impute=True).names == ("x0",)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("hippocampus", RNG.choice(np.arange(2500, 5000), 120, replace=False)),
        ("lipid", SPARSE),
        ("patient_cost", SPARSE),
        ("ageDays", SERIAL),
        ("Jahr", np.arange(1950, 2021)),
        ("dose_mg", np.arange(1, 61)),
        ("tesla", np.arange(10, 6000, 10)),
        ("patient", np.arange(120) % 2),
        ("site_id", np.arange(120) % 8),
    ],
)
def test_a_measurement_is_kept(name, values):
    assert is_used(name, values)


@pytest.mark.parametrize("rows", [12, 30, 100, 1000])
def test_measurements_of_any_spread_are_no_ids(rows):
    for spread in np.geomspace(2, 1e6, 200):
        for values in (RNG.normal(10 * spread, spread, rows), spread * RNG.lognormal(0, 1.5, rows)):
            assert not is_identifier("x", values.round(), 5)


@pytest.mark.parametrize("missing", [None, "", "n/a"])
def test_rows_without_an_id_are_not_one_person(missing):
    _, codes = participant_codes(pd.DataFrame({"subject": [*"aabbccddee", missing, missing]}))
    assert len(set(codes)) == 7
