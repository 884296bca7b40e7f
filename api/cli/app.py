"""The command line: its options and its messages. The work is imported late, so that `--help` is quick."""

import functools
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from pyrogrove import __version__
from pyrogrove.cli.options import Command, read_patterns, read_recodings, read_settings, spread_lists

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

_OWN_OPTIONS = (
    "voxel_mm",
    "mask",
    "mesh",
    "background",
    "chains",
    "warmup",
    "draws",
    "thin",
    "groups",
    "lesion_volume",
    "keep_columns",
)
_MISTAKES = (ValueError, OSError, MemoryError, TypeError, ImportError)

Table = Annotated[Path, Argument(metavar="TABLE", help="A CSV, Excel or other table, with one row a case.")]
Images = Annotated[
    list[str] | None,
    Option(
        metavar="PATTERN",
        help="Each row's image, as in 'maps/{participant_id}.nii.gz', from the table's folder; {hemi} finds both "
        "hemispheres. Repeat it as NAME=PATTERN for several images a subject.",
    ),
]
Recode = Annotated[
    list[str] | None, Option(metavar="COL:OLD=NEW ...", help="Replace cells, as in 'age:89+=89'.")
]
Atlas = Annotated[Path | None, Option(metavar="FILE", help="An image of labels that names regions.")]
Decimal = Annotated[Literal[".", ","] | None, Option(help="The decimal mark, where 1,234 could be either.")]
AllowOddRows = Annotated[
    bool,
    Option("--allow-odd-rows", help="Only warn of values and images that are refused as certainly wrong."),
]


def _columns(text: str) -> Any:
    return Option(metavar="COL ...", help=text)


def _count(text: str, least: int = 1) -> Any:
    return Option(metavar="N", min=least, help=text)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pyrogrove {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Bayesian models for small, wide data: brain maps and tables."""


@app.command(cls=Command)
def demo(out: Annotated[Path, Option(metavar="DIR", help="The folder for its pictures.")]) -> None:
    """Fit real digits and a simulation, with no download."""
    from pyrogrove.cli.demo import run

    run(out)


@app.command(cls=Command)
def fit(
    table: Table,
    outcome: Annotated[str, Option(metavar="COL", help="What to predict. Text, or two values, are classes.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the results.")],
    images: Images = None,
    covariates: Annotated[
        list[str] | None, _columns("Beside the images; without images, the features.")
    ] = None,
    id_column: Annotated[
        str | None, Option("--id", metavar="COL", help="The column that names the rows.")
    ] = None,
    exclude: Annotated[list[str] | None, _columns("Columns not to use as features.")] = None,
    keep_columns: Annotated[list[str] | None, _columns("Columns to use though they look like ids.")] = None,
    allow_odd_rows: AllowOddRows = False,
    categorical: Annotated[
        list[str] | None, _columns("Numbers to read as labels, the outcome included.")
    ] = None,
    recode: Recode = None,
    decimal: Decimal = None,
    mask: Annotated[
        Path | None, Option(metavar="FILE", help="The voxels to use. [default: automatic]")
    ] = None,
    mesh: Annotated[
        list[str] | None,
        Option(
            metavar="FILE ...", help="The images' surface: fsaverage5, or the left and the right mesh file."
        ),
    ] = None,
    voxel_mm: Annotated[
        float | None, Option(metavar="MM", help="Average the images into cubes this wide.")
    ] = None,
    grid: Annotated[
        Literal["auto", "voxels"] | None,
        Option(help="Sample on a grid as fine as the prior, or at every voxel. [default: auto]"),
    ] = None,
    impute: Annotated[
        bool, Option("--impute", help="Fill missing voxels and covariates from the training rows.")
    ] = False,
    lesion_volume: Annotated[
        bool | None,
        Option(
            "--lesion-volume/--no-lesion-volume",
            help="Adjust for each lesion's volume. [default: in lesion maps]",
        ),
    ] = None,
    atlas: Atlas = None,
    background: Annotated[
        Path | None,
        Option(metavar="FILE", help="An anatomical image to draw on. [default: the MNI template]"),
    ] = None,
    fdr: Annotated[
        float, Option(metavar="Q", help="The false discovery rate of regions and selections.")
    ] = 0.05,
    level: Annotated[float, Option(help="The level of all intervals, in the report and the tables.")] = 0.9,
    cv: Annotated[
        int | None, Option(metavar="K", min=2, help="Cross-validate in K folds, beside baselines.")
    ] = None,
    groups: Annotated[
        str | None, Option(metavar="COL", help="Sites or subjects that splits keep together.")
    ] = None,
    train_on_one: Annotated[
        int | None, _count("Train on each group of at least N rows; test on the others.")
    ] = None,
    stability: Annotated[int | None, _count("Also select by stability over N subsamples.", 2)] = None,
    permutations: Annotated[int | None, _count("Test the held-out score against N shuffles.")] = None,
    model: Annotated[
        Literal["svnn", "stgp", "bnt", "trees", "bnn"] | None,
        Option(help="[default: svnn with images, else bnt]"),
    ] = None,
    family: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="gaussian, student_t, ordinal, poisson, negative_binomial, survival, or your own as FILE.py:CLASS. "
            "[default: auto, which chooses from the outcome]",
        ),
    ] = None,
    event: Annotated[
        str | None,
        Option(metavar="COL", help="For survival: 1 where the outcome is an event's time, 0 if censored."),
    ] = None,
    random: Annotated[
        list[str] | None, _columns("Sites, families or subjects that get random intercepts.")
    ] = None,
    inference: Annotated[
        str | None, Option(metavar="NAME", help="The back end: sghmc, sgld, nuts, svi, ...")
    ] = None,
    chains: Annotated[int | None, _count("Chains to run.")] = None,
    warmup: Annotated[int | None, _count("Steps of each chain that tune it.", 0)] = None,
    draws: Annotated[int | None, _count("Draws kept from each chain.")] = None,
    thin: Annotated[int | None, _count("Steps from one draw to the next.")] = None,
    extend: Annotated[
        bool, Option("--extend", help="Double the chains of the image model that this command made.")
    ] = False,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE ...", help="Other estimator arguments: hidden_units=16."),
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, max=2**32 - 1, help="Seeds the fits and splits.")] = 0,
    jobs: Annotated[int, Option(metavar="N", help="Cores to use; -1 for all.")] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the splits on this Dask cluster.")
    ] = None,
) -> None:
    """Fit a study, and write its model, maps and report.

    The same command goes on from where a stopped run ended.
    """
    if not 0 < fdr < 1:
        raise ValueError(f"--fdr must lie between 0 and 1, such as 0.05; got {fdr:g}.")
    for mistaken, message in [
        (
            not images and (mask or voxel_mm or grid or atlas or stability or extend),
            "--mask, --voxel-mm, --grid, --atlas, --stability and --extend need --images.",
        ),
        (
            model and (model in ("svnn", "stgp")) != bool(images),
            f"--model {model} {'takes no' if images else 'needs'} --images.",
        ),
        (train_on_one and (cv or not groups), "--train-on-one needs --groups, and takes the place of --cv."),
        (permutations and not (cv or train_on_one), "--permutations needs --cv or --train-on-one."),
        (
            scheduler and not (cv or train_on_one or stability),
            "--scheduler runs splits: add --cv or --stability.",
        ),
        ((lesion_volume or background) and not images, "--lesion-volume and --background need --images."),
        (
            family == "survival" and not event,
            "--family survival needs --event, the column that marks the events.",
        ),
        (
            event and family not in (None, "auto", "survival"),
            f"--event is for --family survival, not {family}.",
        ),
        (mesh and (not images or len(mesh) > 2), "--mesh needs --images, and takes one name or two files."),
        (not 0 < level < 1, "--level must lie between 0 and 1, such as 0.9."),
        (jobs == 0, "--jobs must be a number of cores, or -1 for all."),
    ]:
        if mistaken:
            raise ValueError(message)
    from pyrogrove.cli.families import family_files, read_family
    from pyrogrove.cli.fit import Plan, make_estimator, run_fit
    from pyrogrove.datasets.tables.study import read_study

    study = read_study(
        table,
        outcome=outcome,
        images=read_patterns(images, table.parent),
        covariates=covariates or (),
        groups=groups,
        id_column=id_column,
        exclude=exclude or (),
        categorical=categorical or (),
        recode=read_recodings(recode),
        decimal=decimal,
        event=event,
        random_effects=random or (),
    )
    named: dict[str, Any] = {
        "inference": inference,
        "chains": chains,
        "warmup": warmup,
        "draws": draws,
        "thin": thin,
    }
    named |= {
        "family": "survival" if event else family and read_family(family),
        "random_effects": random or None,
        "keep_columns": keep_columns or None,
        "allow_odd_rows": allow_odd_rows or None,
    }
    if images:
        named |= {"mask": mask and str(mask), "voxel_mm": voxel_mm, "grid": grid, "impute": impute or None}
        named |= {"lesion_volume": lesion_volume, "mesh": mesh and (mesh if mesh[1:] else mesh[0])}
        named["image_columns"] = list(study.layout.patterns) if images[1:] else None
    arguments = {"random_state": seed, "n_jobs": jobs, "progress": sys.stderr.isatty()}
    arguments |= read_settings(settings, {name: value for name, value in named.items() if value is not None})
    estimator = make_estimator(model or ("svnn" if images else "bnt"), study, arguments)
    runs = cv, train_on_one, stability, permutations, seed, jobs, scheduler, extend
    run_fit(
        estimator,
        study,
        Plan(out, fdr, atlas, *runs, background or "auto", level),
        [table, *family_files(family)],
    )


@app.command(cls=Command)
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model.nc.")],
    table: Table,
    out: Annotated[Path, Option(metavar="FILE", help="The CSV file to write.")],
    images: Images = None,
    level: Annotated[float, Option(metavar="P", help="The level of the predictive intervals.")] = 0.9,
    times: Annotated[
        list[float] | None,
        Option(metavar="T ...", help="For survival: times at which to give its probability."),
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="For an ordinal outcome: add each level's probability.")
    ] = False,
    recode: Recode = None,
    decimal: Decimal = None,
    family: Annotated[
        str | None, Option(metavar="FILE.py:CLASS", help="Your own Likelihood, if the model has one.")
    ] = None,
    explain: Annotated[
        Path | None,
        Option(metavar="DIR", help="A folder for what each voxel or feature adds to each prediction."),
    ] = None,
    atlas: Atlas = None,
    allow_odd_rows: AllowOddRows = False,
) -> None:
    """Predict the rows of a table from a saved model.

    The image pattern and the recodings of the fit apply unless you give others.
    """
    if atlas and not explain:
        raise ValueError("--atlas sums explanations by region, so it needs --explain.")
    from pyrogrove.cli.families import family_files, read_family
    from pyrogrove.cli.predict import run_predict

    if family:
        read_family(family)  # `load` finds the class once it is defined
    reading: dict[str, Any] = {"images": images, "recode": read_recodings(recode), "decimal": decimal}
    sources = family_files(family)
    run_predict(
        model,
        table,
        out,
        sources=sources,
        level=level,
        times=times or (),
        probabilities=probabilities,
        explain=explain,
        atlas=atlas,
        allow_odd_rows=allow_odd_rows,
        **reading,
    )


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. A mistake is one line on standard error, and a status that is not zero."""
    words = spread_lists(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal without "²" must not fail a finished run
    with warnings.catch_warnings():
        once = functools.cache(_complain)  # a fit and its validation look at the same rows
        warnings.showwarning = lambda message, *_, **__: once("warning", str(message))
        try:
            return app(words, prog_name="pyrogrove", standalone_mode=False) or 0
        except (KeyboardInterrupt, typer.Abort):
            return 130
        except Exception as error:
            if hasattr(error, "format_message"):  # the parser's own
                _complain("error", f"{error.format_message()} See --help.")
                return 2
            if os.environ.get("PYROGROVE_DEBUG"):
                raise
            unexpected = f"{type(error).__name__}: {error}. Set PYROGROVE_DEBUG=1 for the traceback."
            _complain("error", str(error) if isinstance(error, _MISTAKES) else unexpected)
            return 1


def _complain(kind: str, message: str) -> None:
    """Print one line, naming options where the library names arguments."""
    message = message.replace("`impute=True`", "--impute")
    message = message.replace("`allow_odd_rows=True`", "--allow-odd-rows")
    message = message.replace("`grid='voxels'`", "--grid voxels")
    message = message.replace("`random_effects`", "--random")
    for name in _OWN_OPTIONS:
        message = message.replace(f"`{name}`", f"--{name.replace('_', '-')}")
    print(f"{kind}: {' '.join(message.split())}", file=sys.stderr)
