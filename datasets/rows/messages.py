"""Messages about unusual rows. `rows` are always their positions, and `names` what they are called."""

from pyrogrove.utils.findings import finding, shortened


def _with(names: list[str], details: list[str]) -> str:
    return shortened([f"{name} ({detail})" for name, detail in zip(names, details, strict=True)])


def _cells(names: list[str], columns: list[str], values: list[float]) -> str:
    return _with(names, [f"{column} = {value:g}" for column, value in zip(columns, values, strict=True)])


# Ids and labels


@finding
def matched_by_id(name: str) -> str:
    return (
        f"X and {name} have the same ids in different orders, and were matched by id. Results, and any input without "
        "ids, follow the order of X."
    )


@finding
def respelt_levels(name: str, spellings: dict[str, str], rows: list[int]) -> str:
    pairs = [
        f"{given!r} as {level!r}" if given.isascii() and level.isascii() else f"{given!a} as {level!a}"
        for given, level in spellings.items()
    ]
    return (
        f"In {name}, labels that differ only in how they are written are one level: read {shortened(pairs)}. Rows "
        f"affected: {len(rows):,}. If they are different levels, rename them."
    )


# Training rows


@finding
def far_outcomes(rows: list[int], names: list[str], values: list[float], low: float, high: float) -> str:
    return (
        f"The outcome is far from all others, which lie from {low:g} to {high:g}, in "
        f"{_with(names, [f'{value:g}' for value in values])}. One such row can decide the whole fit. Look for a "
        "typing error, other units or a code for a missing value, and correct the row or leave it out."
    )


@finding
def far_inputs(rows: list[int], names: list[str], columns: list[str], values: list[float]) -> str:
    return (
        f"A value is far from all others of its column in {_cells(names, columns, values)}. Look for a typing "
        "error, other units or a code for a missing value."
    )


@finding
def summary_rows(rows: list[int], names: list[str]) -> str:
    return (
        f"The label or the numbers in {shortened(names)} look like a summary of other rows, such as a total or a "
        "mean. A summary is not a case, so leave it out."
    )


@finding
def copied_rows(rows: list[int], names: list[str], originals: list[str], total: int) -> str:
    return (
        f"Of {total:,} rows, {len(rows):,} {'repeats' if len(rows) == 1 else 'repeat'} another: "
        f"{_with(names, [f'as {original}' for original in originals])}. A fit counts each copy as new evidence, so "
        "it is overconfident and can select noise. Cross-validation keeps copies in one fold. If they are one case "
        "entered twice, keep one."
    )


@finding
def repeats_left_out(rows: list[int], names: list[str], column: str, kept: int) -> str:
    return (
        f"The outcome does not follow the changes within a level of {column!r}, so random intercepts would hide what "
        f"tells the levels apart. The fit uses one row of each, {kept:,} in all, and leaves out {len(rows):,}. "
        "To use those too, average each level's rows, in training and in prediction."
    )


@finding
def repeated_ids(rows: list[int], names: list[str], column: str, cases: int, total: int) -> str:
    return (
        f"The {total:,} rows have only {cases:,} values of {column!r}, and are fitted as independent cases. If those "
        "are repeated measures or relatives, the fit is overconfident and can select noise. A model that takes "
        "`random_effects` allows for them at its defaults."
    )


@finding
def images_on_another_scale(rows: list[int], names: list[str], factors: list[float]) -> str:
    return (
        "The values are on another scale than those of the other images in "
        f"{_with(names, [f'{factor:.3g} times as large' for factor in factors])}. One such image can spoil the "
        "whole fit. Look at its units, its scale factor and its brightest voxel, and correct it or leave it out."
    )


@finding
def far_images(rows: list[int], names: list[str], factors: list[float]) -> str:
    return (
        "The distance from the mean image is far above that of any other in "
        f"{_with(names, [f'{factor:.3g} times the usual' for factor in factors])}. Check that it is the right kind "
        "of image, free of artefacts and registered like the rest."
    )


@finding
def empty_images(rows: list[int], names: list[str], total: int) -> str:
    return (
        f"Of {total:,} images, {len(rows):,} {'holds' if len(rows) == 1 else 'hold'} nothing but zeros or missing "
        f"values: {shortened(names)}. Unless that is meant, replace such an image or leave it out."
    )


@finding
def mostly_missing_images(rows: list[int], names: list[str]) -> str:
    return (
        f"Most of the voxels that other images have are missing in {shortened(names)}. The fit loses those voxels for "
        "every subject, or with `impute=True` fills them in. Check the image's field of view, or leave it out."
    )


# New rows


@finding
def outside_training_range(rows: list[int], names: list[str], columns: list[str], values: list[float]) -> str:
    return (
        f"A value lies far outside its range in the training rows in {_cells(names, columns, values)}. The data say "
        "nothing of such a case, so do not rely on its prediction."
    )


@finding
def never_missing_before(rows: list[int], names: list[str], columns: list[str], widened: bool) -> str:
    return (
        f"No training row lacked {shortened([repr(column) for column in columns])}, but a value is missing in "
        f"{shortened(names)}. "
    ) + (
        "Intervals there allow for any value that the training rows had, and are wider."
        if widened
        else "This model was saved by version 0.1.0, so intervals there are too narrow. Fit it again."
    )


@finding
def unlike_training_images(rows: list[int], names: list[str]) -> str:
    return (
        f"The scale or the pattern is unlike that of any training image in {shortened(names)}. Look at its units and "
        "its registration. The data say little of such a case, so any interval there is wider."
    )


@finding
def lesions_in_unseen_places(rows: list[int], names: list[str], shares: list[float]) -> str:
    return (
        "The lesion lies where too few training patients had one to learn from in "
        f"{_with(names, [f'{share:.0%} of it' for share in shares])}. The prediction knows nothing of that place, so "
        "any interval there is wider."
    )


@finding
def new_images_on_another_scale(rows: list[int], names: list[str]) -> str:
    return (
        f"The values are on another scale than those of the training images in {shortened(names)}, so the prediction "
        "would be wrong. Convert them to the units of the training images; lesions must be marked by the same value, "
        "such as 1 or 255."
    )


@finding
def missing_where_it_matters(rows: list[int], names: list[str], shares: list[float]) -> str:
    return (
        "Voxels that the model relies on are missing in "
        f"{_with(names, [f'{share:.0%} of its effects' for share in shares])}. They got their training means, and "
        "intervals there are wider."
    )


#: The kinds of all these findings. A run of many fits checks its rows once, and drops these findings of its single
#: fits, which number the rows differently.
KINDS = frozenset(name for name, value in list(globals().items()) if hasattr(value, "__wrapped__"))
