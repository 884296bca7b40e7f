"""The options of the commands. Each class's docstring and fields are its `--help`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from typer import Argument, Option

from pyrogrove.cli.parsing import family_names


def _option(metavar: str | None, text: str, default: Any = None, **limits: Any) -> Any:
    """Declare an option. It is required if `default` is `...`, and takes a list if `metavar` ends in "..."."""
    return Option(default, metavar=metavar, help=text, **limits)


def _flag(name: str, text: str) -> Any:
    return Option(False, name, help=text)


_TABLE = Argument(metavar="TABLE", help="This is a CSV, Excel or other table with one row for each case.")
_IMAGES = _option(
    "PATTERN",
    "Find each row's image by a pattern such as 'maps/{participant_id}.nii.gz', which starts at the table's folder. "
    "{hemi} matches both hemispheres. For several images a subject, repeat the option as NAME=PATTERN.",
)
_RECODE = _option("COL:OLD=NEW ...", "Replace values in a column, as in 'age:89+=89'.")
_DECIMAL = _option(None, "Give the table's decimal mark, if a number such as 1,234 could be read either way.")
_ATLAS = _option("FILE", "Name the regions by this image of labels.")
_ODD_ROWS = _flag(
    "--allow-odd-rows", "Only warn about implausible values and images, such as a code of 9999."
)
_FOR_IMAGES = ("mask", "voxel_mm", "grid", "atlas", "stability", "extend", "lesion_volume", "background")


@dataclass(frozen=True)
class DemoOptions:
    """Fit three examples that need no download."""

    out: Path = _option("DIR", "Write the figures in this folder.", ...)


@dataclass(frozen=True)
class FitOptions:
    """Fit a study, and write its model, maps and report.

    If a run is interrupted, the same command resumes it.
    """

    table: Path = _TABLE
    outcome: str = _option("COL", "Predict this column. Text, or two whole numbers, count as classes.", ...)
    out: Path = _option("DIR", "Write the results in this folder.", ...)
    images: list[str] | None = _IMAGES
    covariates: list[str] | None = _option("COL ...", "Use these columns as covariates, or as the features.")
    id_column: str | None = Option(None, "--id", metavar="COL", help="Identify the rows by this column.")
    exclude: list[str] | None = _option("COL ...", "Do not use these columns as features.")
    keep_columns: list[str] | None = _option("COL ...", "Use these columns even if they look like ids.")
    allow_odd_rows: bool = _ODD_ROWS
    categorical: list[str] | None = _option(
        "COL ...", "Read these predictors, or the outcome, as categories."
    )
    recode: list[str] | None = _RECODE
    decimal: Literal[".", ","] | None = _DECIMAL
    mask: Path | None = _option("FILE", "Use only the voxels in this mask. [default: found from the images]")
    mesh: list[str] | None = _option("FILE ...", "Give the surface: fsaverage5, or a left and a right mesh.")
    voxel_mm: float | None = _option("MM", "Downsample the images to cubic voxels of this width.")
    grid: Literal["auto", "voxels"] | None = _option(
        None, "Sample the weights on a grid as fine as the prior needs, or at every voxel. [default: auto]"
    )
    impute: bool = _flag("--impute", "Impute missing voxels and covariates from the training rows.")
    lesion_volume: bool | None = _option(None, "Adjust for lesion volume. [default: for lesion maps only]")
    atlas: Path | None = _ATLAS
    background: Path | None = _option("FILE", "Draw the maps on this anatomy. [default: the MNI template]")
    fdr: float = _option("Q", "Select regions, voxels and features at this false discovery rate.", 0.05)
    level: float = _option("P", "Give all intervals in the report and the tables at this level.", 0.9)
    cv: int | None = _option("K", "Cross-validate the model and linear baselines in K folds.", min=2)
    groups: str | None = _option("COL", "Keep this column's sites or subjects together in every split.")
    train_on_one: int | None = _option("N", "Train on each group of N or more rows; test on the rest.", min=1)
    stability: int | None = _option("N", "Run stability selection with N subsamples.", min=2)
    permutations: int | None = _option("N", "Test the cross-validated score with N permutations.", min=1)
    model: Literal["svnn", "stgp", "bnt", "trees", "bnn"] | None = _option(
        None,
        "Choose a spatially varying neural network (svnn) or a soft-thresholded Gaussian process (stgp) for images, "
        "and a Bayesian neural tree (bnt), BART (trees) or a Bayesian neural network (bnn) for a table. "
        "[default: svnn or bnt]",
    )
    family: str | None = _option(
        "NAME",
        f"Choose the outcome's distribution: {', '.join(family_names())}, or your own as FILE.py:CLASS. "
        "[default: auto, which chooses it from the outcome]",
    )
    event: str | None = _option("COL", "Model survival; this column is 1 for an event and 0 for censoring.")
    random: list[str] | None = _option("COL ...", "Give random intercepts to these sites or subjects.")
    inference: str | None = _option("NAME", "Choose the inference method, such as sghmc, sgld, nuts or svi.")
    chains: int | None = _option("N", "Run N Markov chains.", min=1)
    warmup: int | None = _option("N", "Tune each chain for N warm-up steps, which are discarded.", min=0)
    draws: int | None = _option("N", "Keep N posterior draws from each chain.", min=1)
    thin: int | None = _option("N", "Thin the chains, by keeping one draw in every N steps.", min=1)
    extend: bool = _flag("--extend", "Double the chain length of the image model that this command fitted.")
    settings: list[str] | None = Option(
        None, "--set", metavar="NAME=VALUE ...", help="Set other estimator arguments, as in hidden_units=16."
    )
    seed: int = _option("N", "Seed the fits and the splits with this number.", 0, min=0, max=2**32 - 1)
    jobs: int | None = _option("N", "Use N processor cores. [default: all that are allowed]")
    scheduler: str | None = _option("ADDRESS", "Fit the splits on the Dask cluster at this address.")

    def __post_init__(self) -> None:
        if not 0 < self.fdr < 1:
            raise ValueError(f"--fdr must lie between 0 and 1, such as 0.05; got {self.fdr:g}.")
        if not 0 < self.level < 1:
            raise ValueError("--level must lie between 0 and 1, such as 0.9.")
        if self.jobs == 0:
            raise ValueError("--jobs must be a number of cores, or -1 for all.")
        for name in _FOR_IMAGES:
            if getattr(self, name) and not self.images:
                raise ValueError(f"Options for images, such as --{name.replace('_', '-')}, need --images.")
        if self.mesh and (not self.images or len(self.mesh) > 2):
            raise ValueError("--mesh needs --images, and takes one name or two files.")
        if self.model and (self.model in ("svnn", "stgp")) != bool(self.images):
            raise ValueError(f"--model {self.model} {'takes no' if self.images else 'needs'} --images.")
        if self.train_on_one and (self.cv or not self.groups):
            raise ValueError("--train-on-one needs --groups, and takes the place of --cv.")
        if self.permutations and not (self.cv or self.train_on_one):
            raise ValueError("--permutations needs --cv or --train-on-one.")
        if self.scheduler and not (self.cv or self.train_on_one or self.stability):
            raise ValueError("--scheduler only runs the fits of splits, so add --cv or --stability.")
        if self.family == "survival" and not self.event:
            raise ValueError("--family survival needs --event, the column that marks the events.")
        if self.event and self.family not in (None, "auto", "survival"):
            raise ValueError(f"--event is for --family survival, not {self.family}.")


@dataclass(frozen=True)
class PredictOptions:
    """Predict the rows of a table from a saved model.

    The fit's image pattern and recodings apply again, unless you give others.
    """

    model: Path = Argument(metavar="MODEL", help="This is a saved model, such as results/model.nc.")
    table: Path = _TABLE
    out: Path = _option("FILE", "Write the predictions to this CSV file.", ...)
    images: list[str] | None = _IMAGES
    level: float = _option("P", "Give the predictive intervals at this level.", 0.9)
    times: list[float] | None = _option(
        "T ...", "Add a survival model's survival probability at these times."
    )
    probabilities: bool = _flag("--probabilities", "Add the probability of each level of an ordinal outcome.")
    recode: list[str] | None = _RECODE
    decimal: Literal[".", ","] | None = _DECIMAL
    family: str | None = _option("FILE.py:CLASS", "Load your own likelihood, if the model has one.")
    explain: Path | None = _option("DIR", "Write each voxel's or feature's contributions in this folder.")
    atlas: Path | None = _ATLAS
    allow_odd_rows: bool = _ODD_ROWS

    def __post_init__(self) -> None:
        if self.atlas and not self.explain:
            raise ValueError("--atlas sums explanations by region, so it needs --explain.")
