"""The entry point of the command line."""

import functools
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence

import typer
from typer import Option

from pyrogrove import __version__
from pyrogrove.cli.options.demo import DemoOptions
from pyrogrove.cli.options.evaluate import EvaluateOptions
from pyrogrove.cli.options.fit import FitOptions
from pyrogrove.cli.options.plan import PlanOptions
from pyrogrove.cli.options.predict import PredictOptions
from pyrogrove.cli.parsing import Command

#: These errors describe a mistake in the input, so their messages are shown without advice on debugging.
_INPUT_ERRORS = (ValueError, OSError, MemoryError, TypeError, ImportError)
#: The library's messages name arguments of Python functions, where a user of the command line needs the options.
_AS_OPTIONS = {
    "`impute=True`": "--impute",
    "`allow_odd_rows=True`": "--allow-odd-rows",
    "`grid='voxels'`": "--grid voxels",
    "`random_effects`": "--random",
}
_SAME_NAME = r"`(voxel_mm|mask|mesh|background|chains|warmup|draws|thin|groups|lesion_volume|keep_columns)`"

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pyrogrove {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: bool = Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    """Fit Bayesian models to small, wide data, such as brain maps and tables."""


app.command("demo", cls=Command)(DemoOptions)
app.command("fit", cls=Command)(FitOptions)
app.command("predict", cls=Command)(PredictOptions)
app.command("evaluate", cls=Command)(EvaluateOptions)
app.command("plan", cls=Command)(PlanOptions)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A mistake is reported in one line on standard error."""
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal without "²" must not fail a finished run
    with warnings.catch_warnings():
        once = functools.cache(_complain)  # a fit and its validation check the same rows
        warnings.showwarning = lambda message, *_, **__: once("warning", str(message))
        try:
            return app(words, prog_name="pyrogrove", standalone_mode=False) or 0
        except (KeyboardInterrupt, typer.Abort):
            return 130
        except Exception as error:
            if hasattr(error, "format_message"):  # the parser raised it
                _complain("error", f"{error.format_message()} See --help.")
                return 2
            if os.environ.get("PYROGROVE_DEBUG"):
                raise
            unexpected = f"{type(error).__name__}: {error}. Set PYROGROVE_DEBUG=1 to see the traceback."
            _complain("error", str(error) if isinstance(error, _INPUT_ERRORS) else unexpected)
            return 1


def _complain(kind: str, message: str) -> None:
    """Print a warning or an error in one line, naming options where the library names arguments."""
    for argument, option in _AS_OPTIONS.items():
        message = message.replace(argument, option)
    message = re.sub(_SAME_NAME, lambda name: f"--{name[1].replace('_', '-')}", message)
    print(f"{kind}: {' '.join(message.split())}", file=sys.stderr)
