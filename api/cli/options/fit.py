"""The options of `pyrogrove fit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from typer import Option

from pyrogrove.cli.options.common import ATLAS, DECIMAL, IMAGES, ODD_ROWS, RECODE, TABLE, flag, option
from pyrogrove.cli.parsing import family_names

_FOR_IMAGES = (
    "mask",
    "voxel_mm",
    "grid",
    "atlas",
    "stability",
    "extend",
    "lesion_volume",
    "background",
    "moderators",
)


@dataclass(frozen=True)
class FitOptions:
    """Fit a study, and write its model, maps and report.

    If a run is interrupted, the same command resumes it.
    """

    table: Path = TABLE
    outcome: list[str] = option(
        "COL ...",
        "Predict this column. Text, or two whole numbers, count as classes. Several outcomes of the same images each "
        "get a folder, and are compared.",
        ...,
    )
    out: Path = option("DIR", "Write the results in this folder.", ...)
    images: list[str] | None = IMAGES
    covariates: list[str] | None = option("COL ...", "Use these columns as covariates, or as the features.")
    moderators: list[str] | None = option("COL ...", "Let the images' effect vary with these covariates.")
    id_column: str | None = Option(None, "--id", metavar="COL", help="Identify the rows by this column.")
    exclude: list[str] | None = option("COL ...", "Do not use these columns as features.")
    keep_columns: list[str] | None = option("COL ...", "Use these columns even if they look like ids.")
    allow_odd_rows: bool = ODD_ROWS
    categorical: list[str] | None = option("COL ...", "Read these predictors, or the outcome, as categories.")
    recode: list[str] | None = RECODE
    decimal: Literal[".", ","] | None = DECIMAL
    mask: Path | None = option("FILE", "Use only the voxels in this mask. [default: found from the images]")
    mesh: list[str] | None = option("FILE ...", "Give the surface: fsaverage5, or a left and a right mesh.")
    voxel_mm: float | None = option("MM", "Downsample the images to cubic voxels of this width.")
    grid: Literal["auto", "voxels"] | None = option(
        None, "Sample the weights on a grid as fine as the prior needs, or at every voxel. [default: auto]"
    )
    impute: bool = flag("--impute", "Impute missing voxels and covariates from the training rows.")
    lesion_volume: bool | None = option(None, "Adjust for lesion volume. [default: for lesion maps only]")
    atlas: Path | None = ATLAS
    background: Path | None = option("FILE", "Draw the maps on this anatomy. [default: the MNI template]")
    fdr: float = option("Q", "Select regions, voxels and features at this false discovery rate.", 0.05)
    level: float = option("P", "Give all intervals in the report and the tables at this level.", 0.9)
    cv: int | None = option("K", "Cross-validate the model and linear baselines in K folds.", min=2)
    groups: str | None = option("COL", "Keep this column's sites or subjects together in every split.")
    train_on_one: int | None = option("N", "Train on each group of N or more rows; test on the rest.", min=1)
    stability: int | None = option("N", "Run stability selection with N subsamples.", min=2)
    permutations: int | None = option("N", "Test the cross-validated score with N permutations.", min=1)
    model: Literal["svnn", "stgp", "bnt", "trees", "bnn"] | None = option(
        None,
        "Choose a spatially varying neural network (svnn) or a soft-thresholded Gaussian process (stgp) for images, "
        "and a Bayesian neural tree (bnt), BART (trees) or a Bayesian neural network (bnn) for a table. "
        "[default: svnn or bnt]",
    )
    family: str | None = option(
        "NAME",
        f"Choose the outcome's distribution: {', '.join(family_names())}, or your own as FILE.py:CLASS. "
        "[default: auto, which chooses it from the outcome]",
    )
    event: str | None = option("COL", "Model survival; this column is 1 for an event and 0 for censoring.")
    random: list[str] | None = option("COL ...", "Give random intercepts to these sites or subjects.")
    inference: str | None = option("NAME", "Choose the inference method, such as sghmc, sgld, nuts or svi.")
    chains: int | None = option("N", "Run N Markov chains.", min=1)
    warmup: int | None = option("N", "Tune each chain for N warm-up steps, which are discarded.", min=0)
    draws: int | None = option("N", "Keep N posterior draws from each chain.", min=1)
    thin: int | None = option("N", "Thin the chains, by keeping one draw in every N steps.", min=1)
    extend: bool = flag("--extend", "Double the chain length of the image model that this command fitted.")
    settings: list[str] | None = Option(
        None, "--set", metavar="NAME=VALUE ...", help="Set other estimator arguments, as in hidden_units=16."
    )
    seed: int = option("N", "Seed the fits and the splits with this number.", 0, min=0, max=2**32 - 1)
    jobs: int | None = option("N", "Use N processor cores. [default: all that are allowed]")
    scheduler: str | None = option("ADDRESS", "Fit the splits on the Dask cluster at this address.")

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
        if len(self.outcome) > 1 and (self.event or not self.images):
            raise ValueError(
                "Several outcomes need --images, and take no --event. Fit each by its own command."
            )
        if len(set(self.outcome)) < len(self.outcome):
            raise ValueError("--outcome names a column twice.")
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
