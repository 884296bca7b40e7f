"""Keep what a release's docs show: `python tests/release/write_docs.py COMMIT`, in a git clone.

The folder named after the commit gets a file of code blocks for each page that has any, and `names.txt`, which lists
all that the prose and the tables set in backticks. The files end in .txt so that no formatter changes them.
"""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
MACHINE_PATH = re.compile(r'^.*"/usr/.*\n', re.MULTILINE)
#: The prose of these pages names internals and benchmark scripts, about which nothing is promised.
FOR_CONTRIBUTORS = re.compile(r"architecture|benchmarks|paper-tables")


def git(*arguments):
    return subprocess.check_output(["git", *arguments], encoding="utf-8")


def as_markdown(notebook):
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(notebook)["cells"]]
    return "\n".join(f"```python\n{text}\n```" if kind == "code" else text for kind, text in cells)


def code_blocks(page):
    for language, code in FENCE.findall(page):
        if language == "python":
            yield "# %% python\n" + MACHINE_PATH.sub("", textwrap.dedent(code))
        elif code.startswith("pyrogrove "):
            yield "# %% shell\n" + code


def main(commit):
    folder = Path(__file__).parent / commit
    folder.mkdir(exist_ok=True)
    names = set()
    for path in map(
        Path, git("ls-tree", "-r", "--name-only", commit, "README.md", "docs", "tutorials").split()
    ):
        if path.suffix not in (".md", ".ipynb"):
            continue
        page = git("show", f"{commit}:{path.as_posix()}")
        if path.suffix == ".ipynb":
            page = as_markdown(page)
        if code := "".join(code_blocks(page)):
            (folder / f"{path.stem}.txt").write_text(code, encoding="utf-8")
        if not FOR_CONTRIBUTORS.search(path.stem):
            names.update(re.findall(r"`([^`\n]+)`", FENCE.sub("", page)))
    (folder / "names.txt").write_text("\n".join(sorted(names)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
