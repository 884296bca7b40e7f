"""`pyrogrove fit` with several outcomes: a folder of results for each, and a report that compares them."""

import re
from dataclasses import replace
from typing import Any

import pandas as pd

from pyrogrove.cli.analysing import input_files, run_fit
from pyrogrove.cli.console import tell
from pyrogrove.cli.drafts import drafting
from pyrogrove.cli.options.fit import FitOptions
from pyrogrove.cli.results import REPORT, recorded_results
from pyrogrove.cli.resuming import row_keys
from pyrogrove.datasets.features.covariates import split_frame
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.maskers.stacks import take_images
from pyrogrove.datasets.studies.study import Study
from pyrogrove.inputs.images import stacked
from pyrogrove.storage.estimators import PRIVATE_FOLDER
from pyrogrove.utils.writing import write_csv
from pyrogrove.validation.comparison import OutcomeComparison

_OUTCOMES, _DIFFERENCES = "outcomes.csv", "differences.csv"
_FILES = (_OUTCOMES, _DIFFERENCES, REPORT)


def run_outcomes(analyses: list[tuple[Any, Study]], options: FitOptions) -> None:
    """Read the images of all outcomes once, analyse each outcome, and compare them."""
    if recorded_results(options.out.expanduser()):
        raise FileExistsError(
            f"{options.out} holds the results of one outcome. Give --out a folder of its own."
        )
    folders = ["outcome-" + re.sub(r"[^\w-]+", "_", name)[:60] for name in options.outcome]
    if len(set(map(str.casefold, folders))) < len(folders):
        raise ValueError(
            "Two of these outcomes have names so alike that they would share a folder. Rename one."
        )
    atlas = None if options.atlas is None else read_atlas(options.atlas)
    with drafting(options.out, "outcomes") as draft:
        draft.check(
            _FILES, draft.recorded(_FILES), [x for both in analyses for x in input_files(*both, options)]
        )
        draft.begin()
        rows = pd.concat(
            study.X[list(study.layout.patterns)].set_axis(row_keys(study)) for _, study in analyses
        )
        rows, first = rows[~rows.index.duplicated()], analyses[0][0]
        images, models, validations = stacked(first, split_frame(rows, None, first.image_columns)[0]), {}, {}
        for name, folder, (estimator, study) in zip(options.outcome, folders, analyses, strict=True):
            tell(f"The outcome {name!r} is being analysed.")
            own = take_images(images, rows.index.get_indexer(row_keys(study)))
            models[name], validation = run_fit(
                estimator, study, replace(options, out=draft.folder / folder), own
            )
            if validation is not None:
                validations[name] = validation
        comparison = OutcomeComparison(models, validations)
        write_csv(comparison.table(options.fdr).assign(folder=folders).reset_index(), draft.file(_OUTCOMES))
        if atlas is not None and (differences := comparison._differences(atlas, options.level)):
            table = pd.concat(differences, names=["comparison"]).reset_index(level=0)
            write_csv(table, draft.file(_DIFFERENCES))
        verdicts = comparison._write_report(draft.file(REPORT), atlas, options.fdr, options.level)
        draft.publish_recorded(_FILES)
    for verdict in verdicts:
        print(verdict.question, verdict.answer)
    print(f"The report that compares the outcomes is {draft.folder / REPORT}.")
    tell(f"Before you share a copy, remove {PRIVATE_FOLDER}/ from the folder of every outcome.")
