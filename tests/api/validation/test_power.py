import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from nibabel import Nifti1Image
from scipy import stats

from pyrogrove import SVNNRegressor, check_calibration
from pyrogrove.datasets import simulate_planted
from pyrogrove.validation import calibration
from pyrogrove.validation.planting import one_row_each
from pyrogrove.validation.power import PowerCurve

X = simulate_planted(np.zeros((8, 8)), 60, r2=0, random_state=0).images


@pytest.fixture
def design(monkeypatch):
    """Return what `check_calibration` would fit: each task's outcome, planted voxels and rows."""

    def tasks_of(images, **arguments):
        seen = []

        def record(job, estimator, cases, tasks, *_):
            seen.extend((y, planted, rows) for _, y, planted, _, rows in tasks)
            return [[] for _ in tasks], ()

        monkeypatch.setattr(calibration, "run_jobs", record)
        check_calibration(SVNNRegressor(), images, **{"repeats": 2} | arguments)
        return seen

    return tasks_of


def test_all_sizes_of_a_repeat_share_its_effect_and_their_subsamples_are_nested(design):
    small, large, next_small, _ = design(X, sizes=[40, 20, 20], region=0.1)
    whole = design(X, region=0.1)[0]
    for other in (large, whole):
        assert np.array_equal(small[0], other[0]) and np.array_equal(small[1], other[1])
    assert len(set(small[2])) == 20 and len(set(large[2])) == 40 and set(small[2]) < set(large[2])
    assert not any(map(np.array_equal, small, next_small))
    assert [len(rows) for *_, rows in design(X, sizes="auto", repeats=1)] == [15, 30, 60]


def test_a_size_counts_participants_and_never_a_copy(design):
    visits = pd.DataFrame({"image": list(X), "subject": np.arange(60) // 3})
    assert all(sorted(rows // 3) == list(range(20)) for *_, rows in design(visits, sizes=[20]))
    with pytest.raises(ValueError, match="21 is more than the 20 participants"):
        design(visits, sizes=[10, 21])
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="more than the 60 .* distinct images"):
        design(np.concatenate([X, X]), sizes=[61])


def test_many_visits_do_not_make_a_participant_likelier_to_be_drawn():
    people, rng = pd.Series([0] * 9 + [1]), np.random.default_rng(0)
    first = [one_row_each(people, rng)[0] for _ in range(300)]
    assert 0.4 < np.mean(np.equal(first, 9)) < 0.6 and len(set(first)) == 10


def test_a_region_is_given_by_its_name_or_its_mask(design):
    images = [Nifti1Image(image.reshape(4, 4, 4), np.eye(4)) for image in X]
    labels = np.arange(64, dtype=np.int16).reshape(4, 4, 4) // 16
    atlas = Nifti1Image(labels, np.eye(4)), {1: "front", 2: "middle", 3: "back"}
    assert design(images, region=["front", "back"], atlas=atlas)[0][1].tolist() == [
        *range(16, 32),
        *range(48, 64),
    ]
    assert design(images, region=atlas[0])[0][1].tolist() == list(range(16, 64))
    for arguments, message in (
        ({"region": "midle", "atlas": atlas}, "no region 'midle'. It has middle"),
        ({"region": "middle"}, "give its atlas"),
        ({"atlas": atlas}, "give the name"),
    ):
        with pytest.raises(ValueError, match=message):
            design(images, **arguments)


@pytest.mark.parametrize("sizes", [[], [5], [20.5], "all"])
def test_bad_sizes(design, sizes):
    with pytest.raises(ValueError, match="whole numbers of at least 10"):
        design(X, sizes=sizes)


def repeats(hits, participants=200, r2=0.3):
    """Twenty repeats at each size, with so many `hits`. The first repeat also has three false regions."""
    rows = [
        {"size": size, "regions": (at < count) + 3 * (at == 0), "false_regions": 3 * (at == 0)}
        | {"method": method, "region_voxels": 10.0 + at if at < count else np.nan}
        for size, count in hits.items()
        for at in range(20)
        for method in ("model", "t-tests")
    ]
    return pd.DataFrame(rows).assign(fdr=0.05, planted_voxels=12, r2=r2, participants=participants)


def test_the_summary_of_known_repeats():
    summary = PowerCurve(repeats({50: 0, 100: 5, 200: 20}), level=0.9).summary().iloc[:3]
    exact = [stats.binomtest(hits, 20).proportion_ci(0.9) for hits in (0, 5, 20)]
    np.testing.assert_allclose(summary[["power_low", "power_high"]], exact)
    np.testing.assert_allclose(summary["power"], [0, 0.25, 1])
    np.testing.assert_allclose(summary["false_share"], [1 / 20, 0.75 / 20, 0.75 / 20])
    np.testing.assert_allclose(summary["region_voxels"], [np.nan, 12, 19.5])


@pytest.mark.parametrize(
    ("table", "answer", "detail"),
    [
        (repeats({50: 17, 100: 20}), "Yes,", "was 50 participants"),
        (repeats({50: 17, 100: 9, 200: 18}), "Probably,", "was 200 participants"),
        (repeats({100: 3, 200: 8}), "No,", "in 8 of 20"),
        (repeats({200: 15}), "Not shown,", "more repeats"),
        (repeats({100: 0}), "Not shown,", "up to all 200"),
        (repeats({100: 0}, r2=0), "Not tested.", "No effect was planted"),
    ],
)
def test_the_answer_to_whether_there_were_enough(table, answer, detail):
    verdict = PowerCurve(table)._plan().verdicts[0]
    assert verdict.answer.startswith(answer) and detail in " ".join(verdict.details)


def test_pure_noise_has_a_report_without_power(tmp_path):
    curve = PowerCurve(repeats({100: 0}, r2=0))
    assert curve.summary()["power"].isna().all() and len(curve.plot().axes) == 1
    page = BeautifulSoup(curve.report(tmp_path / "plan.html").read_text("utf-8"), "html.parser")
    assert "3 of 3" in page.get_text() and page.img


def test_a_table_that_is_no_curve():
    table = repeats({100: 3})
    with pytest.raises(ValueError, match="Give `sizes`"):
        PowerCurve(table.drop(columns="size"))
    with pytest.raises(ValueError, match="one r2"):
        PowerCurve(pd.concat([table, table.assign(r2=0.1)]))
    with pytest.raises(ValueError, match="no repeats at fdr=0.1"):
        PowerCurve(table).plot(0.1)
