"""The options of `pyrogrove evaluate`."""

from dataclasses import dataclass
from pathlib import Path

from pyrogrove.cli.options.common import TABLE


@dataclass(frozen=True)
class EvaluateOptions:
    """Score a saved model on a second cohort."""

    table: Path = TABLE
