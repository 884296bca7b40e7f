"""Execute the tutorials, and refresh the outputs that they are committed with.

With `--quick`, the notebooks run tiny chains, nothing is written back, and nothing is downloaded: a notebook
is skipped unless PYROGROVE_DATA holds the files that its metadata lists under `pyrogrove.data`.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from traitlets.config import Config

from pyrogrove.datasets.public.download import DATA_VARIABLE, find_local

FOLDER = Path(__file__).resolve().parent
CELL_SECONDS = 1200
# Python prints a warning between its file's path and that file's line of code.
WARNING = re.compile(r"^\S+:\d+: (\w*Warning: .*\n)(?:  .*\n)?", re.MULTILINE)


def missing_data(notebook: nbformat.NotebookNode) -> list[str]:
    """The files that the notebook reads and this machine lacks."""
    return [name for name in notebook.metadata.get("pyrogrove", {}).get("data", []) if not find_local(name)]


def execute(notebook: nbformat.NotebookNode, quick: bool) -> None:
    """Run every cell in an empty folder, so that what a notebook writes is left nowhere."""
    environment = os.environ | {
        "PYROGROVE_QUICK": str(int(quick)),
        "PYTHONWARNINGS": "ignore:IProgress not found,ignore::FutureWarning:arviz",
    }
    environment.pop("MPLBACKEND", None)  # any but the kernel's own would lose the pictures
    if data := environment.get(DATA_VARIABLE):
        environment[DATA_VARIABLE] = str(Path(data).expanduser().resolve())
    with tempfile.TemporaryDirectory() as folder:
        # Where there are socket files, the kernel need not open a port.
        sockets = {"transport": "ipc", "ip": f"{folder}/kernel"} if os.name == "posix" else {}
        client = NotebookClient(
            notebook,
            config=Config({"KernelManager": sockets}),
            timeout=CELL_SECONDS,
            record_timing=False,
            coalesce_streams=True,
        )
        client.execute(cwd=folder, env=environment)


def drop_warning_paths(notebook: nbformat.NotebookNode) -> None:
    """Keep what each warning says, without where on this machine it was raised."""
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.get("name") == "stderr":
                output.text = WARNING.sub(r"\1", output.text)


def run(path: Path, quick: bool) -> str:
    """Run one notebook, and say whether it "passed", "failed" or was "skipped"."""
    notebook = nbformat.read(path, as_version=4)
    if quick and (missing := missing_data(notebook)):
        print(f"{path.name}: skipped, because {DATA_VARIABLE} does not hold {missing[0]}", flush=True)
        return "skipped"
    start = time.monotonic()
    try:
        execute(notebook, quick)
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        print(f"{path.name}: failed\n{error}", flush=True)
        return "failed"
    if not quick:
        drop_warning_paths(notebook)
        nbformat.write(notebook, path)
    print(f"{path.name}: passed in {time.monotonic() - start:.0f} s", flush=True)
    return "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="which to run; left out, all")
    parser.add_argument("--quick", action="store_true", help="only check that the code runs")
    arguments = parser.parse_args()
    paths = arguments.notebooks or sorted(FOLDER.glob("*.ipynb"))
    if absent := [path for path in paths if not path.is_file()]:
        parser.error(f"there is no notebook {absent[0]}")
    results = [run(path, arguments.quick) for path in paths]
    print(", ".join(f"{results.count(result)} {result}" for result in ("passed", "failed", "skipped")))
    return int("failed" in results)


if __name__ == "__main__":
    sys.exit(main())
