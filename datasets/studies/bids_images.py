"""The images of a BIDS folder, and those of them that a name such as `lesions/space-MNI_label-L_mask` selects."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from pyrogrove.utils.findings import shortened

PARTICIPANT, SESSION = "participant_id", "session_id"
_VOLUMES, _SURFACES = (".nii", ".nii.gz", ".mnc"), (".gii", ".gii.gz", ".mgh", ".mgz")
_SKIPPED = [".*", "*/.*", "sourcedata", "*/sourcedata", "code", "*/code", "*.json", "*.tsv"]
#: These parts of a file's name are not written as key-value. The pipeline of the raw data is ".".
_PIPELINE, _SUFFIX, _EXTENSION = "the pipeline", "the suffix", "the extension"
#: Participants' images are comparable even if they differ in these.
_MAY_DIFFER = {"sub", "ses", "run", "acq", "rec", "ce", "dir", _EXTENSION}
_SELECTION = re.compile(
    r"(?:(?:derivatives/)?(?P<pipeline>.+)/)?(?P<entities>(?:[^\W_]+-[^_./#]*(?:_|(?=[.#]|$)))*)"
    r"(?P<suffix>[^-_./#]+)?(?P<extension>\.[\w.*]+)?(?P<map>#.+)?"
)


class BidsImage(NamedTuple):
    """A file and the `parts` of its name: its entities by their short keys, its pipeline, suffix and extension."""

    path: Path
    parts: dict[str, str | int]


def index_images(folder: Path) -> list[BidsImage]:
    """List the participants' images in a folder and its derivatives, including links that lead nowhere."""
    import ancpbids  # only BIDS folders need it

    # Unless it is told not to, the library would unpickle an index that came with the data.
    options = ancpbids.DatasetOptions(ignore=_SKIPPED, ignore_pickle_file=True)
    dataset, found = ancpbids.load_dataset(folder.as_posix(), options), []
    for file in dataset.select(ancpbids.model_base.Artifact).objects():
        if "sub" in (entities := file.get_entities()) and file.extension.endswith(_VOLUMES + _SURFACES):
            path = folder / file.get_relative_path()
            more = {_PIPELINE: _pipeline(path, folder), _SUFFIX: file.suffix, _EXTENSION: file.extension}
            found.append(BidsImage(path, entities | more))
    return sorted(found, key=lambda image: image.path)


def _pipeline(path: Path, folder: Path) -> str:
    """Name the folders above a file's participant. A pipeline keeps its name if it is the `folder` itself."""
    own = [folder.name] if folder.parent.name == "derivatives" else []
    above = takewhile(lambda name: not name.startswith("sub-"), path.relative_to(folder).parts[:-1])
    return "/".join([*own, *above]).removeprefix("derivatives/") or "."


class EntitySelection:
    """The images whose names hold certain entities. It finds a row's files as a `Pattern` does."""

    optional = (SESSION,)
    remedy = "One image cannot stand for several sessions. Take one session's value of a column, as in 'ses-2.score'."

    def __init__(self, text: str, images: Sequence[BidsImage], folder: Path) -> None:
        self.text, self.fields, self._folder = text, [PARTICIPANT], folder
        self._wanted, self._map = _parse(text)
        self._images = [x for x in images if all(_matches(x, *part) for part in self._wanted.items())]
        if not self._images:
            raise FileNotFoundError(
                f"No image in {folder} matches {text!r}. {_what_there_is(images, self._wanted)}"
            )
        sided = ("hemi" in x.parts and x.path.name.endswith(_SURFACES) for x in self._images)
        self.paired = self._wanted.get("hemi", "*") == "*" and all(sided)
        sessions = {str(x.parts.get("ses", "")) for x in self._images}
        #: The one session that the text names, if it does. Its image then belongs to any row of the participant.
        self.session = (
            min(sessions) if len(sessions) == 1 and self._wanted.get("ses", "*") in sessions else ""
        )
        self._by_person: dict[str, list[BidsImage]] = defaultdict(list)
        for image in self._images:
            self._by_person[str(image.parts["sub"])].append(image)
        for participant, session in self.visits:
            self.paths({PARTICIPANT: participant, SESSION: session})
        self._refuse_mixture()

    @property
    def visits(self) -> list[tuple[str, str]]:
        """The labels of each participant and session that has an image. The session is empty if any will do."""
        pairs = (
            (str(x.parts["sub"]), "" if self.session else str(x.parts.get("ses", ""))) for x in self._images
        )
        return list(dict.fromkeys(pairs))

    def paths(self, cells: Mapping[str, str]) -> tuple[Path, ...]:
        """Return the file of a row, or its left and its right file. One that is absent gets a name that is no file."""
        participant, session = (
            cells[PARTICIPANT].removeprefix("sub-"),
            cells.get(SESSION, "").removeprefix("ses-"),
        )
        own = [
            x
            for x in self._by_person.get(participant, ())
            if x.parts.get("ses", session) in (session, self.session)
        ]
        sides = [[x for x in own if x.parts["hemi"] == side] for side in "LR"] if self.paired else [own]
        for found in sides:
            if len(found) > 1:
                raise ValueError(
                    f"{self.text!r} matches {len(found)} files of sub-{participant}, such as "
                    f"{' and '.join(x.path.relative_to(self._folder).as_posix() for x in found[:2])}. "
                    + _how_to_choose(found, ())
                )
        absent = self._folder / f"sub-{participant}" / "*"
        return tuple(Path(f"{found[0].path}{self._map}") if found else absent for found in sides)

    def why_none(self, first_absent: Path | None) -> str:
        """End the error that no row has an image."""
        need = "A participant needs both hemi-L and hemi-R, and" if self.paired else "A participant needs"
        return f"one file is {self._images[0].path.name}. {need} that label as the id in participants.tsv."

    def all_files(self) -> list[Path]:
        """Return the files that some row could name."""
        return [Path(f"{image.path}{self._map}") for image in self._images]

    def _refuse_mixture(self) -> None:
        """Refuse images of several kinds, such as one participant's in MNI space and another's in their own."""
        free = {*_MAY_DIFFER, *self._wanted, *(["hemi"] if self.paired else [])}
        if _differences(self._images, free):
            raise ValueError(
                f"{self.text!r} matches images of several kinds. {_how_to_choose(self._images, free)} To mix them on "
                "purpose, write * as the value."
            )


def _parse(text: str) -> tuple[dict[str, str], str]:
    """Return the parts that a selection asks for, and any `#map` that it chooses from each file."""
    if not (text and (found := _SELECTION.fullmatch(text))):
        raise ValueError(
            f"{text!r} is neither a selection of BIDS entities, such as 'lesions/space-MNI_label-L_mask', nor a "
            "pattern, such as 'maps/{participant_id}.nii.gz'."
        )
    pairs = [pair.split("-", 1) for pair in found["entities"].split("_") if pair]
    if len(wanted := dict(pairs)) < len(pairs):
        raise ValueError(f"{text!r} gives an entity twice. Keep one.")
    others = {_PIPELINE: found["pipeline"], _SUFFIX: found["suffix"], _EXTENSION: found["extension"]}
    return wanted | {key: value for key, value in others.items() if value}, found["map"] or ""


def _matches(image: BidsImage, key: str, wanted: str) -> bool:
    """An empty value asks for files without that entity, and an index such as `run-01` counts as its number."""
    value = image.parts.get(key, "")
    return (
        int(wanted) == value
        if isinstance(value, int) and wanted.isdecimal()
        else fnmatchcase(str(value), wanted)
    )


def _written(key: str, value: object) -> str:
    """Write one part as a selection has it."""
    return {_PIPELINE: f"{value}/", _SUFFIX: f"{value}", _EXTENSION: f"{value}"}.get(key, f"{key}-{value}")


def _differences(images: Sequence[BidsImage], free: Iterable[str]) -> dict[str, list[str]]:
    """Return the parts in which the images differ, apart from the `free` ones, with each value as it is written."""
    keys = sorted({key for image in images for key in image.parts} - set(free))
    values = {key: sorted({_written(key, image.parts.get(key, "")) for image in images}) for key in keys}
    return {key: own for key, own in values.items() if len(own) > 1}


def _how_to_choose(images: Sequence[BidsImage], free: Iterable[str]) -> str:
    if not (differences := _differences(images, free)):
        return "No entity tells them apart, so give a pattern with {participant_id} in its place."
    listed = "; ".join(f"{key} ({shortened(list(map(repr, own)), 6)})" for key, own in differences.items())
    bare = any(text.endswith("-") for own in differences.values() for text in own)
    note = " An entity without a value selects the files that lack it." if bare else ""
    return f"They differ in {listed}. Add what you mean to the selection.{note}"


def _what_there_is(images: Sequence[BidsImage], wanted: Mapping[str, str]) -> str:
    """List the kinds of image as selections, beginning with those that come nearest to the one that was `wanted`."""
    if not images:
        return "It holds no image with a BIDS name. Give a pattern such as 'maps/{participant_id}.nii.gz'."
    kinds = Counter[str]()
    for image in sorted(images, key=lambda image: sum(not _matches(image, *part) for part in wanted.items())):
        hidden = {"sub", _PIPELINE, _EXTENSION} | ({"ses", "run", "hemi"} - wanted.keys())
        name = "_".join(_written(key, value) for key, value in image.parts.items() if key not in hidden)
        kinds[
            f"{image.parts[_PIPELINE]}/{name}{image.parts[_EXTENSION] if _EXTENSION in wanted else ''}"
        ] += 1
    return f"It holds: {shortened([f'{kind!r} ({count:,})' for kind, count in kinds.items()], 8)}."
