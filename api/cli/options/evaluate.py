"""The options of `pyrogrove evaluate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pyrogrove.cli.options.common import DECIMAL, IMAGES, ODD_ROWS, RECODE, TABLE, option
from pyrogrove.cli.options.predict import MODEL, OWN_FAMILY


@dataclass(frozen=True)
class EvaluateOptions:
    """Score a saved model on a second cohort.

    It also checks the model's calibration, and compares the cohort with the training set. The fit's outcome, image
    pattern and recodings apply again, unless you give others.
    """

    model: Path = MODEL
    table: Path = TABLE
    out: Path = option("DIR", "Write the results in this folder, which must not be a fit's.", ...)
    outcome: str | None = option("COL", "Take the outcome from this column. [default: the fit's]")
    event: str | None = option("COL", "For survival, this column is 1 for an event and 0 for censoring.")
    images: list[str] | None = IMAGES
    by: list[str] | None = option(
        "COL ...", "Score the subgroups of these columns. [default: the model's categorical covariates]"
    )
    groups: str | None = option(
        "COL", "Take this column's sites or subjects, and not the rows, as independent."
    )
    level: float = option("P", "Give all intervals at this level.", 0.9)
    recode: list[str] | None = RECODE
    decimal: Literal[".", ","] | None = DECIMAL
    family: str | None = OWN_FAMILY
    allow_odd_rows: bool = ODD_ROWS

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise ValueError("--level must lie between 0 and 1, such as 0.9.")
