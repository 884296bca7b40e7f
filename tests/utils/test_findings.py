"""Warnings and notes are data: a kind and its numbers, which survive files, processes and many fits."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import pyrogrove
from pyrogrove.analysis import Finding
from pyrogrove.datasets import read_study
from pyrogrove.datasets.maskers import messages
from pyrogrove.utils.findings import finding_of, warn

TINY = {"chains": 2, "warmup": 20, "draws": 4, "thin": 1, "random_state": 0, "progress": False}


def test_a_finding_is_its_sentence_with_a_kind_and_facts():
    found = pickle.loads(pickle.dumps(messages.rare_voxels(1200, fewest=3, images=90)))
    assert (found.kind, found.facts) == ("rare_voxels", {"voxels": 1200, "fewest": 3, "images": 90})
    assert found == "Left out 1,200 voxels that are non-zero in fewer than 3 of the 90 images."


def test_a_warning_points_at_the_users_line_through_the_package_and_a_pipeline():
    X = pd.DataFrame({"id": [f"sub-{i}" for i in range(30)], "age": np.linspace(20, 80, 30)})
    network = pyrogrove.BNNRegressor(**TINY)
    with pytest.warns() as caught:
        make_pipeline(network).fit(X, X["age"])
    assert {item.filename for item in caught if finding_of(item).kind == "identifiers"} == {__file__}


def test_a_recorded_warning_gives_its_finding_and_keeps_its_category_when_issued_again():
    found = Finding("Too few rows.", "few_rows", {"count": 3})
    with pytest.warns() as caught:
        warn(found, RuntimeWarning)
        warnings.warn("Another library's.", FutureWarning, stacklevel=1)
    assert finding_of(caught[0]) is found
    assert (finding_of(caught[1]), finding_of(caught[1]).kind) == ("Another library's.", "FutureWarning")
    with pytest.warns(RuntimeWarning, match="Too few rows"):
        warn(caught[0].message)


def test_a_studys_notes():
    table = pd.DataFrame({"age": ["61", "89+", "89+"], "score": [1, 2, 3]})
    (note,) = read_study(table, outcome="score", recode={"age": {"89+": 89}}).notes
    assert (note.kind, note.facts["rows"]) == ("recoded", 2)


def test_a_fits_warnings_notes_problems_and_caveats_keep_their_kinds_in_a_file(tmp_path):
    rng = np.random.default_rng(0)
    X, y = np.pad(rng.standard_normal((30, 2, 3)), ((0, 0), (0, 1), (0, 0))), rng.geometric(0.1, 30)
    estimator = pyrogrove.STGPRegressor(
        family="poisson", threshold=2.0, diffuse=False, inference="map", **TINY | {"warmup": 300}
    )
    with pytest.warns() as caught:
        model = estimator.fit(X, y, covariates=pd.DataFrame({"scanner": np.ones(30)}))
    said = {item.message.args[0].kind: item.message.args[0].facts for item in caught}
    assert said["overdispersed"] == {"variance_over_mean": pytest.approx(y.var() / y.mean())}
    assert said["constant_covariates"] == {"columns": ["scanner"]}
    again = pyrogrove.load(model.save(tmp_path / "model.nc"))
    assert [(note.kind, note.facts) for note in again.space_.notes] == [("constant_voxels", {"voxels": 3})]
    assert [caveat.kind for caveat in again.selection_caveats_] == [
        "association",
        "approximate",
        "overdispersed",
    ]
    problems = again.diagnostics().attrs["problems"]
    assert [(x.kind, x.facts) for x in problems] == [
        (x.kind, x.facts) for x in said["fit_problems"]["problems"]
    ]
    assert {x.kind for x in problems} == {"dead_chain"}


@pytest.mark.filterwarnings("ignore")
def test_many_fits_summarise_theirs_also_when_they_resume(tmp_path):
    X = np.random.default_rng(0).standard_normal((30, 4))
    for _ in range(2):
        (problem,) = pyrogrove.cross_validate(
            pyrogrove.STGPRegressor(**TINY), X, X[:, 0], cv=2, resume=tmp_path
        ).problems
        assert isinstance(problem, Finding) and (problem.kind, problem.facts["count"]) == (
            "in_several_fits",
            2,
        )
        assert problem.facts["first"].facts["problems"][-1].kind == "not_converged"
