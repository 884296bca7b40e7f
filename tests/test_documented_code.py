"""The README's code and the demo run as they are written, and the pages show only what exists."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from scipy import ndimage

from pyrogrove.analysis.selection.fdr import score_regions
from pyrogrove.cli.app import app, main

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def run_first_example(page):
    namespace = {}
    exec(
        re.search(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)[1], namespace
    )
    return namespace


def test_the_readme(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = run_first_example("README.md")
    assert float(capsys.readouterr().out.split()[0]) > 0.85
    selected = names["model"].select(fdr=0.05).mask
    assert names["truth"][selected].mean() > 0.85 and selected[names["truth"]].mean() > 0.6
    scores = score_regions(names["model"].find_regions().labels, ndimage.label(names["truth"])[0])
    assert (scores["found"], scores["false_regions"]) == (1, 0)
    assert {file.name for file in tmp_path.iterdir()} == {"maps.png", "report.html"}


def test_the_pyro_program_of_the_models_page():
    assert run_first_example("docs/models.md")["program"].prior.units == 8


@pytest.mark.slow
def test_the_demo(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    errors = re.findall(r"Error on .*: ([\d.]+)%", capsys.readouterr().out)
    assert len(errors) == 2 and max(map(float, errors)) < 15
    assert {file.name for file in tmp_path.iterdir()} == {"simulation.png", "digits.png", "diabetes.html"}


def test_importing_the_package_loads_no_heavy_library():
    script = "import sys, pyrogrove; sys.exit(bool({'torch', 'numpy', 'sklearn'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_documented_commands_have_their_options():
    commands = typer.main.get_command(app).commands
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", " ")
    shown = re.findall(r"^pyrogrove (\w+)(.* --.*)", text, re.MULTILINE)
    assert shown
    for name, arguments in shown:
        options = {"--help"}.union(*(option.opts + option.secondary_opts for option in commands[name].params))
        assert set(re.findall(r" (--[\w-]+)", arguments)) <= options, f"pyrogrove {name}{arguments}"


def test_the_benchmarks_import_only_what_exists():
    """No other test reaches most of them, so a rename would break them unnoticed."""
    for script in (ROOT / "benchmarks").glob("*.py"):
        for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pyrogrove"):
                exec(compile(ast.Module([node], []), script, "exec"), {})


def test_the_benchmarks_that_the_docs_cite_exist():
    pages = " ".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("benchmarks*.md"))
    cited = re.findall(r"`(?:python )?(?:benchmarks/)?(\w+\.py)((?:\s+\w+)*)", pages)
    assert cited
    for script, parts in cited:
        words = re.findall(r"\w+", (ROOT / "benchmarks" / script).read_text(encoding="utf-8"))
        assert set(parts.split()) <= set(words), f"{script}{parts}"
