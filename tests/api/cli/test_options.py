"""No option is dropped in silence."""

import pytest
import typer

from pyrogrove.cli.app import app, main
from pyrogrove.cli.parsing import read_patterns
from pyrogrove.models.likelihoods.outcome import FAMILIES

SINGLE = [
    (name, option.opts[0])
    for name, command in typer.main.get_command(app).commands.items()
    for option in command.params
    if option.param_type_name == "option" and not (option.multiple or option.is_flag)
]
FIT = "fit t.csv --outcome y --model bnn --out o"


@pytest.fixture(autouse=True)
def fits(tmp_path, monkeypatch):
    """The estimators and studies that would be fitted."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("y,a,b,c\n1.5,1,x,7\n2.5,2,4,8\n3.5,3,5,9\n")
    fits = []
    monkeypatch.setattr("pyrogrove.cli.fit.run_fit", lambda *given: fits.append(given[:2]))
    monkeypatch.setattr("pyrogrove.cli.demo.run", fits.append)
    return fits


def test_any_option_of_one_value_is_refused_twice(capsys):
    assert {("fit", "--mask"), ("predict", "--level"), ("demo", "--out")} <= set(SINGLE)
    for command, option in SINGLE:
        assert main([command, option, "2", f"{option}=3"]) == 2
        assert f"{option} takes one value" in capsys.readouterr().err


def test_the_help_lists_every_family(capsys):
    assert main(["fit", "--help"]) == 0
    assert f": {', '.join(FAMILIES)}, or your own" in " ".join(capsys.readouterr().out.split())


def test_lists_accumulate_and_what_agrees_may_repeat(fits):
    lists = "--covariates a --recode b:x=0 --covariates b --recode a:1=9 b:x=0 --set draws=7 --set thin=2"
    assert main(f"{FIT} {lists} --draws 7 --impute --impute --seed 3 --set random_state=4".split()) == 0
    ((estimator, study),) = fits
    assert study.X.to_dict("list") == {"a": [9, 2, 3], "b": [0, 4, 5]}
    assert (estimator.draws, estimator.thin, estimator.random_state) == (7, 2, 4)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--recode b:x=1 --recode b:x=2", ["b:x=1", "b:x=2"]),
        ("--recode a:1=5 a:1.0=6", ["a:1=5", "a:1.0=6"]),
        ("--set draws=5 --set draws=6", ["draws=5", "draws=6"]),
        ("--draws 5 --set draws=6", ["--draws", "draws=6"]),
    ],
)
def test_options_that_disagree_are_both_named(options, named, capsys):
    assert main(f"{FIT} --covariates a {options}".split()) == 1
    said = capsys.readouterr().err
    assert all(name in said for name in named)


def test_each_of_several_images_gets_a_name(tmp_path):
    def read(given, names=()):
        return read_patterns(given, tmp_path, names)

    assert read(["sub={id}.nii"]) == "{id}.nii"
    (tmp_path / "sub=1.nii").touch()
    assert read(["sub={id}.nii"]) == "sub={id}.nii"
    with pytest.raises(ValueError, match="only letters, digits and underscores"):
        read(["t1-w={id}.a", "{id}.b"])
    assert read(["{id}.a", "late={id}.b"]) == {"image_1": "{id}.a", "late": "{id}.b"}
    assert read(["{id}.a", "{id}.b"], ["early", "late"]) == {"early": "{id}.a", "late": "{id}.b"}
    for given in (["x={id}.a", "X={id}.b"], ["{id}.a", "{id}.a"]):
        with pytest.raises(ValueError, match="repeats a name or a pattern"):
            read(given)
    with pytest.raises(ValueError, match="no image 'x'"):
        read(["x={id}.a"], ["early", "late"])
