"""Notes and warnings about table files, studies and their columns."""

from pyrogrove.utils.findings import finding

# Table files


@finding
def title_lines(file: str, header_line: int) -> str:
    return f"Took line {header_line} of {file} as the header, and skipped the lines above it."


@finding
def other_sheets(file: str, sheet: str) -> str:
    return f"Read only the sheet {sheet!r} of {file}."


@finding
def error_cells(file: str, count: int, line: int) -> str:
    return f"Read formula errors, such as #DIV/0! or #N/A, as missing: {count:,} in {file}, the first in line {line}."


@finding
def footnote(file: str, line: int) -> str:
    return f"Skipped the footnote in line {line} of {file}."


@finding
def short_lines(file: str, lines: int, first: int) -> str:
    return (
        f"{lines} lines of {file} are shorter than the header, first line {first}; their last cells count as "
        "missing."
    )


@finding
def recoded(column: str, old: object, new: object, rows: int) -> str:
    return f"Recoded {old!r} as {new!r} in {rows} rows of {column!r}."


@finding
def nothing_to_recode(column: str, old: object) -> str:
    return f"No cell of {column!r} holds {old!r} to recode."


@finding
def thousands_separator(column: str, mark: str, example: str) -> str:
    return f"Read the {mark!r} in {column!r}, as in {example}, as a thousands separator."


@finding
def leading_zeros(column: str) -> str:
    return f"Read {column!r} as labels, since it has leading zeros."


# Studies


@finding
def date_columns(columns: list[str]) -> str:
    return (
        f"Left out {', '.join(map(repr, columns))}, since dates are not features. To use one, put an age or the "
        "days since an event in its place."
    )


@finding
def order_of_codes(column: str, levels: list[str]) -> str:
    return (
        f"The file does not say whether the labels of {column!r} have an order. An ordinal model takes that of "
        f"their codes: {', '.join(map(repr, levels))}."
    )


@finding
def censored_without_time(column: str, rows: int) -> str:
    return f"Censored rows that are left out for lack of {column!r}: {rows:,}. Their last follow-up is their time."


@finding
def unnamed_id() -> str:
    return "Took the unnamed first column as the id."


@finding
def spare_images(file: str, images: int, example: str) -> str:
    return f"Images with no row in {file}: {images:,}, such as {example}."


@finding
def repeated_measures() -> str:
    return (
        "The rows of a group share one outcome, like repeated scans of a subject, but the fit takes them as "
        "independent. Held-out scores are sound; the selection is not, and can find regions in pure noise. "
        "To select, name the groups in `random_effects`, or average each subject's rows first."
    )


# Features and covariates


@finding
def ids_as_random_effects(columns: list[str]) -> str:
    return (
        f"The ids in {', '.join(map(repr, columns))} repeat, so each got a random intercept. "
        "`random_effects=[]` takes the rows as independent."
    )


@finding
def numbered_sites(columns: list[str]) -> str:
    return (
        f"The numbers in {', '.join(map(repr, columns))} were taken as the labels of sites. To use them as "
        "quantities, name them in `keep_columns`."
    )


@finding
def nearly_empty_column(noun: str, column: str, rows: int) -> str:
    return f"Left out the {noun} {column!r}, since too few rows have a value to learn from: {rows}."


@finding
def identifiers(noun: str, columns: list[str]) -> str:
    return (
        f"Left out the {noun}s {', '.join(map(repr, columns))}: they look like identifiers, serial numbers "
        "or free text. To use one all the same, name it in `keep_columns`."
    )


@finding
def unseen_levels(noun: str, column: str, levels: list[str], rows: list[int]) -> str:
    return (
        f"The {noun} {column!r} has levels that the training rows lacked ({', '.join(map(repr, levels[:5]))}). "
        "They get its average effect."
    )


@finding
def constant_covariates(columns: list[str]) -> str:
    return f"The covariates {columns} are constant, so their effects cannot be estimated."


@finding
def unused_columns(columns: list[str]) -> str:
    return f"Not used, because they hold identifiers, free text or too few values: {', '.join(columns)}."


@finding
def imputed_cells(columns: list[str]) -> str:
    return f"Missing cells were filled from the training rows in: {', '.join(columns)}."


@finding
def merged_spellings(columns: list[str]) -> str:
    return f"Labels that differ only in case, spaces or Unicode form are one level in: {', '.join(columns)}."
