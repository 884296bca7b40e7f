"""The options of `pyrogrove predict`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from typer import Argument

from pyrogrove.cli.options.common import ATLAS, DECIMAL, IMAGES, ODD_ROWS, RECODE, TABLE, flag, option

MODEL = Argument(metavar="MODEL", help="This is a saved model, such as results/model.nc.")
OWN_FAMILY = option("FILE.py:CLASS", "Load your own likelihood, if the model has one.")


@dataclass(frozen=True)
class PredictOptions:
    """Predict the rows of a table from a saved model.

    The fit's image pattern and recodings apply again, unless you give others.
    """

    model: Path = MODEL
    table: Path = TABLE
    out: Path = option("FILE", "Write the predictions to this CSV file.", ...)
    images: list[str] | None = IMAGES
    level: float = option("P", "Give the predictive intervals at this level.", 0.9)
    times: list[float] | None = option("T ...", "Add a survival model's survival probability at these times.")
    probabilities: bool = flag("--probabilities", "Add the probability of each level of an ordinal outcome.")
    recode: list[str] | None = RECODE
    decimal: Literal[".", ","] | None = DECIMAL
    family: str | None = OWN_FAMILY
    explain: Path | None = option("DIR", "Write each voxel's or feature's contributions in this folder.")
    atlas: Path | None = ATLAS
    allow_odd_rows: bool = ODD_ROWS

    def __post_init__(self) -> None:
        if self.atlas and not self.explain:
            raise ValueError("--atlas sums explanations by region, so it needs --explain.")
