"""A program written against a release keeps working. Each JSON file here was written by its commit."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

HERE = Path(__file__).parent
SCRIPT = runpy.run_path(str(HERE / "write_surface.py"))
RELEASES = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in HERE.glob("*.json")}
NEW_DEFAULTS = {"family", "min_samples_leaf"}


def breaks(old, new):
    """The calls that the signature `old` took, and `new` does not take alike."""
    positional = [[p[0] for p in parameters if "POSITIONAL" in p[1]] for parameters in (old, new)]
    defaults = {name: default for name, _, default in new}
    found = ["the order changed"] * (positional[1][: len(positional[0])] != positional[0])
    for name, _, default in old:
        if name not in defaults or (default is not None and defaults.pop(name) != default):
            found.append(f"{name} is gone, or has another default")
        defaults.pop(name, None)
    return found + [f"{name} is new and required" for name, default in defaults.items() if default is None]


def test_the_comparison_notices_each_kind_of_break():
    old = SCRIPT["signature"](lambda a, b=1, *, c=2: None)
    assert not breaks(old, SCRIPT["signature"](lambda a, b=1, d=0, *, e=0, c=2: None))
    for changed in (
        lambda a, d=0, b=1, *, c=2: None,
        lambda a, b=1: None,
        lambda a, b=3, *, c=2: None,
        lambda a, b=1, *, c=2, d: None,
    ):
        assert breaks(old, SCRIPT["signature"](changed))


@pytest.mark.parametrize("release", RELEASES)
def test_names_and_signatures_stay(release):
    now, then = SCRIPT["names"](), RELEASES[release]["names"]
    assert not then.keys() - now.keys()
    found = {(name, why.split()[0]) for name, old in then.items() if old for why in breaks(old, now[name])}
    changelog = (HERE.parents[1] / "CHANGELOG.md").read_text(encoding="utf-8").partition("### To upgrade")[2]
    assert {argument for _, argument in found} <= NEW_DEFAULTS, found
    assert all(f"{argument}=" in changelog for argument in NEW_DEFAULTS)


@pytest.mark.parametrize("release", RELEASES)
def test_flags_stay(release):
    now, then = SCRIPT["flags"](), RELEASES[release]["flags"]
    for flag, old in then.items():
        assert set(old["takes"]) <= set(now[flag]["takes"]), flag
        assert now[flag] | {"takes": old["takes"]} == old, flag
    assert not [flag for flag in now.keys() - then.keys() if now[flag]["required"]]


def test_the_model_that_the_first_release_documented_runs():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        names = runpy.run_path(str(HERE / "dc09a1f_example.py"))
    weights = names["run"].draws["weight_z"]
    assert weights.dims == ("chain", "draw", "feature")
    np.testing.assert_allclose(weights.mean(("chain", "draw")), [1, 0, 0], atol=0.25)
