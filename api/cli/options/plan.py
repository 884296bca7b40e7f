"""The options of `pyrogrove plan`."""

from dataclasses import dataclass
from pathlib import Path

from pyrogrove.cli.options.common import TABLE


@dataclass(frozen=True)
class PlanOptions:
    """Estimate power against the number of participants, on your own images."""

    table: Path = TABLE
