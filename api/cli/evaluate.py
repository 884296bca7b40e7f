"""`pyrogrove evaluate`: from a saved model and a second cohort's table to a folder of results."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from pyrogrove.analysis.evaluation import Evaluation
from pyrogrove.cli.console import tell, tell_rows
from pyrogrove.cli.drafts import Draft, drafting
from pyrogrove.cli.inputs import image_files
from pyrogrove.cli.new_cases import image_columns, input_files, load_model, read_rows
from pyrogrove.cli.options.evaluate import EvaluateOptions
from pyrogrove.cli.results import LEFT_OUT, ODD_ROWS, REPORT, recorded_results
from pyrogrove.datasets.tables.cells import truth_as_digits
from pyrogrove.storage.estimators import PRIVATE_FOLDER
from pyrogrove.utils.writing import write_csv, write_figure

_PREDICTIONS, _FIGURE = f"{PRIVATE_FOLDER}/predictions.csv", "calibration.pdf"
_TABLES = ("scores.csv", "intervals.csv", "subgroups.csv", "calibration.csv", "shift.csv")
#: In the order in which they enter the folder.
_FILES = (_PREDICTIONS, LEFT_OUT, ODD_ROWS, *_TABLES, _FIGURE, REPORT)


def run(options: EvaluateOptions) -> None:
    """Evaluate the model on the rows that have their images and an outcome."""
    if recorded_results(options.out.expanduser()):
        raise FileExistsError(f"{options.out} holds the results of a fit. Give --out a folder of its own.")
    model = load_model(options)
    outcomes = _outcome_columns(model, options)
    others = dict.fromkeys(filter(None, [*(options.by or ()), options.groups]), "text")
    frame, left_out, notes = read_rows(model, options, others | outcomes)
    y = _outcome(frame, list(outcomes))
    X = frame.drop(columns=list(outcomes))
    inputs = input_files(options) + image_files(frame[image_columns(model)].to_numpy().ravel())
    with drafting(options.out, "evaluate") as draft:
        draft.check(_FILES, draft.recorded(_FILES), inputs)
        draft.begin()
        tell_rows(len(frame), left_out, notes, LEFT_OUT)
        result = model.evaluate(X, y, groups=options.groups, by=options.by or None, level=options.level)
        lacking = pd.DataFrame(
            {"id": np.delete(result.ids, result.rows), "reason": f"no {next(iter(outcomes))}"}
        )
        write_csv(pd.concat([left_out.drop(columns="row"), lacking]), draft.file(LEFT_OUT))
        _write_tables(result, draft)
        write_figure(figure := result.plot(), draft.file(_FIGURE))
        verdicts = result._write_report(draft.file(REPORT), figure)
        draft.publish_recorded(_FILES)
    for verdict in verdicts:
        print(verdict.question, verdict.answer, *verdict.details[: None if verdict.kind == "shift" else 1])
    for note in result.notes:
        tell(note)
    print(f"The report is {draft.folder / REPORT}.")
    tell(
        f"Before you share a copy, remove {draft.folder / PRIVATE_FOLDER}: it describes single participants."
    )


def _outcome_columns(model: Any, options: EvaluateOptions) -> dict[str, str]:
    """Return the outcome's column and then any column of events, each with the kind that it is read as."""
    name = options.outcome or getattr(getattr(model, "_layout", None), "outcome", None)
    if not name:
        raise ValueError(f"{options.model} does not record its outcome's column. Name it with --outcome.")
    if hasattr(model, "predict_survival") != bool(options.event):
        needs = (
            "is not a model of survival, so it takes no"
            if options.event
            else "predicts survival, so it needs"
        )
        raise ValueError(f"{options.model} {needs} --event, the column that marks the events.")
    encoding = model.masker_.encoding
    predictors = [encoding.columns[column.position] for column in encoding.used] if encoding else []
    for column in filter(None, (name, options.event)):
        if column in (*predictors, *(options.by or ()), options.groups) or name == options.event:
            raise ValueError(
                f"{column!r} is the outcome, so it cannot also be a predictor, --by or --groups."
            )
    labels = is_classifier(model) or getattr(model, "levels_", np.zeros(0)).dtype == object
    return {name: "text" if labels else "number"} | ({options.event: "text"} if options.event else {})


def _outcome(frame: pd.DataFrame, names: list[str]) -> pd.Series | pd.DataFrame:
    if len(names) == 1:
        return frame[names[0]]
    text = frame[names[1]]
    events = pd.to_numeric(truth_as_digits(text), errors="coerce")
    if len(wrong := text[text.notna() & ~events.isin((0, 1))]):
        raise ValueError(
            f"The events in {names[1]!r} must be 1 or true, and censored rows 0 or false, but a row holds "
            f"{wrong.iloc[0]!r}. Say which is which, by --recode '{names[1]}:EVENT=1' '{names[1]}:CENSORED=0'."
        )
    return frame[names[:1]].set_axis(["time"], axis=1).assign(event=events.to_numpy())


def _write_tables(result: Evaluation, draft: Draft) -> None:
    scored = {name: table for name, table in result._by_subgroup.items() if len(table)}
    with_intervals = {
        "scores.csv": result.scores().join(result.compare()),
        "intervals.csv": result.intervals(),
        "subgroups.csv": pd.concat(scored, names=["by"]) if scored else None,
        "calibration.csv": result.calibration(),
    }
    for name, table in with_intervals.items():
        if table is not None:
            write_csv(table.reset_index().assign(level=result.level), draft.file(name))
    write_csv(result.shift().reset_index(), draft.file("shift.csv"))
    write_csv(result.table(), draft.file(_PREDICTIONS))
    about_rows = [found for found in result.problems if isinstance(found.facts.get("rows"), list)]
    odd = [(result.ids[result.rows[row]], found.kind) for found in about_rows for row in found.facts["rows"]]
    write_csv(pd.DataFrame(odd, columns=["case", "finding"]), draft.file(ODD_ROWS))
