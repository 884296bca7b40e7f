"""The options of `pyrogrove demo`."""

from dataclasses import dataclass
from pathlib import Path

from pyrogrove.cli.options.common import option


@dataclass(frozen=True)
class DemoOptions:
    """Fit three examples that need no download."""

    out: Path = option("DIR", "Write the figures in this folder.", ...)
