"""The options of `pyrogrove plan`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from typer import Option

from pyrogrove.cli.options.common import IMAGES, ODD_ROWS, TABLE, flag, option


@dataclass(frozen=True)
class PlanOptions:
    """Estimate power against the number of participants, on your own images.

    It plants an effect in the images, so it needs no outcome. If a run is interrupted, the same command resumes it.
    """

    table: Path = TABLE
    out: Path = option("DIR", "Write the results in this folder.", ...)
    images: list[str] | None = IMAGES
    sizes: list[int] | None = option(
        "N ...", "Fit so many participants. [default: a quarter, a half and all of them]"
    )
    r2: float = option("P", "Let the planted region explain this share of the outcome's variance.", 0.4)
    region: list[str] | None = option(
        "WHERE ...",
        "Plant the effect in a random ball of this share of the voxels, in a mask's file, or in regions of --atlas "
        "by their names. [default: 0.02]",
    )
    atlas: Path | None = option("FILE", "Find the names of --region in this image of labels.")
    repeats: int = option("N", "Simulate N studies of each size. Each costs one fit.", 20, min=1)
    fdr: float = option("Q", "Find regions at this false discovery rate.", 0.05)
    power: float = option("P", "Count this power as enough.", 0.8)
    binary: bool = flag("--binary", "Split the simulated outcome at its median, and fit a classifier.")
    id_column: str | None = Option(None, "--id", metavar="COL", help="Identify participants by this column.")
    allow_odd_rows: bool = ODD_ROWS
    mask: Path | None = option("FILE", "Use only the voxels in this mask, as the fit will.")
    mesh: list[str] | None = option("FILE ...", "Name the surface, as for the fit.")
    voxel_mm: float | None = option("MM", "Average the images in voxels of this width, which saves time.")
    impute: bool = flag("--impute", "Impute missing voxels.")
    model: Literal["svnn", "stgp"] = option(None, "Plan for this image model.", "svnn")
    chains: int | None = option("N", "Give each fit N chains.", min=1)
    warmup: int | None = option("N", "Give each chain N warm-up steps.", min=0)
    draws: int | None = option("N", "Keep N draws of each chain.", min=1)
    thin: int | None = option("N", "Keep one draw in N steps.", min=1)
    settings: list[str] | None = Option(
        None, "--set", metavar="NAME=VALUE ...", help="Set other estimator arguments, as in family=ordinal."
    )
    seed: int = option("N", "Seed the simulation with this number.", 0, min=0, max=2**32 - 1)
    jobs: int | None = option("N", "Run N fits at once. [default: one on each core, if the run is long]")

    def __post_init__(self) -> None:
        if not self.images:
            raise ValueError("A plan simulates outcomes from your images, so it needs --images.")
        for name in ("fdr", "power"):
            if not 0 < (value := getattr(self, name)) < 1:
                raise ValueError(f"--{name} must lie between 0 and 1; got {value:g}.")
        if not 0 <= self.r2 <= 1:
            raise ValueError(f"--r2 must lie between 0 and 1, such as 0.2; got {self.r2:g}.")
        if bool(self.atlas and not self.region) or (len(self.region or ()) > 1 and not self.atlas):
            raise ValueError("--atlas goes with names in --region. Without it, give one share or one file.")
        if len(self.mesh or ()) > 2:
            raise ValueError("--mesh takes one name or two files.")
        if self.jobs == 0:
            raise ValueError("--jobs cannot be 0. Give a number of fits, or -1 for one on each core.")
