"""The options that several commands share."""

from typing import Any

from typer import Argument, Option


def option(metavar: str | None, text: str, default: Any = None, **limits: Any) -> Any:
    """Declare an option. It is required if `default` is `...`, and takes a list if `metavar` ends in "..."."""
    return Option(default, metavar=metavar, help=text, **limits)


def flag(name: str, text: str) -> Any:
    return Option(False, name, help=text)


TABLE = Argument(
    metavar="TABLE", help="This is a CSV, Excel or other table with one row for each case, or a BIDS folder."
)
IMAGES = option(
    "PATTERN",
    "Find each row's image by a pattern such as 'maps/{participant_id}.nii.gz', which starts at the table's folder. "
    "{hemi} matches both hemispheres. In a BIDS folder, entities such as 'lesions/space-MNI_label-L_mask' will do. "
    "For several images a subject, repeat the option as NAME=PATTERN.",
)
RECODE = option("COL:OLD=NEW ...", "Replace values in a column, as in 'age:89+=89'.")
DECIMAL = option(None, "Give the table's decimal mark, if a number such as 1,234 could be read either way.")
ATLAS = option("FILE", "Name the regions by this image of labels.")
ODD_ROWS = flag("--allow-odd-rows", "Only warn about implausible values and images, such as a code of 9999.")
