"""Try the package as a new user gets it: built into a wheel, and installed outside the checkout.

Dependencies come from the environment that runs this script. Each installed copy must hold every source file,
be the one that Python imports, and fit NIfTI files from the command line.
"""

import argparse
import configparser
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
FIT = (
    "fit participants.csv --images maps/{participant_id}.nii.gz --outcome score --covariates age "
    "--chains 2 --warmup 60 --draws 20 --thin 1 --out fit"
)
FIT_FILES = ("model.nc", "report.html", "inclusion.nii.gz", "selected.nii.gz", "clusters.csv")
PREDICT = "predict fit/model.nc participants.csv --out predictions.csv"
DEMO_FILES = ("simulation.png", "digits.png", "diabetes.html")
SUBJECTS, SHAPE = 24, (6, 7, 5)


def run(*command: str | Path, cwd: Path, site: Path | None = None) -> str:
    """A command's output, with `site` ahead of the environment's packages. A failure ends the check."""
    environment = os.environ | ({"PYTHONPATH": str(site)} if site else {})
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"`{' '.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def package_folders() -> dict[str, str]:
    """Each package's folder in the checkout."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    return dict(line.split(" = ") for line in setup["options"]["package_dir"].strip().splitlines())


def git_files(*command: str) -> list[Path]:
    return [Path(name) for name in run("git", *command, "-z", cwd=ROOT).split("\0") if name]


def build_wheel(files: list[Path], work: Path) -> Path:
    """Build from a clean copy, because old builds can hide a missing file."""
    source = work / "source"
    for name in files:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    run(sys.executable, "-m", "build", "--outdir", work / "dist", source, cwd=work)
    (wheel,) = (work / "dist").glob("*.whl")
    return wheel


def install(requirement: str | Path, site: Path) -> None:
    """Install into `site`, and make sure that an editable install does not shadow any package."""
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, requirement, cwd=site.parent)
    for package in package_folders():
        code = f"from importlib.util import find_spec; print(find_spec({package!r}).origin)"
        origin = Path(run(sys.executable, "-c", code, cwd=site.parent, site=site).strip())
        if not origin.is_relative_to(site):
            sys.exit(f"{package} is imported from {origin}, not from the installed copy.")


def require_files(folder: Path, names: tuple[str, ...]) -> None:
    if missing := [name for name in names if not (folder / name).is_file()]:
        sys.exit(f"{folder} lacks {', '.join(missing)}.")


def require_sources(files: list[Path], site: Path) -> None:
    """Every file of every package is installed, so that the lists in setup.cfg cannot fall behind the tree."""
    installed = {folder: site.joinpath(*package.split(".")) for package, folder in package_folders().items()}
    packages = {file.parts[0] for file in files if file.parts[1:] == ("__init__.py",)}
    if unlisted := sorted(packages - set(installed)):
        sys.exit(f"package_dir in setup.cfg lacks {', '.join(unlisted)}.")
    sources = [file for file in files if file.parts[0] in installed]
    if missing := [
        str(file) for file in sources if not Path(installed[file.parts[0]], *file.parts[1:]).is_file()
    ]:
        sys.exit(f"Not installed: {', '.join(missing)}. Extend packages or package_data in setup.cfg.")


def write_study(folder: Path) -> None:
    """A table and its images, in which one corner decides the score."""
    rng = np.random.default_rng(0)
    (folder / "maps").mkdir(parents=True)
    lines = ["participant_id,age,score"]
    for number in range(1, SUBJECTS + 1):
        volume = rng.standard_normal(SHAPE, dtype=np.float32)
        image = nibabel.Nifti1Image(volume, np.diag([4.0, 4.0, 4.0, 1.0]))
        image.to_filename(folder / "maps" / f"sub-{number}.nii.gz")
        lines.append(f"sub-{number},{rng.integers(40, 80)},{volume[:2, :2, :2].sum() + rng.normal():.4f}")
    (folder / "participants.csv").write_text("\n".join(lines) + "\n")


def fit_study(folder: Path, site: Path) -> None:
    """Fit and predict through the installed command."""
    write_study(folder)
    for command in (FIT, PREDICT):
        run(site / "bin" / "pyrogrove", *command.split(), cwd=folder, site=site)
    require_files(folder / "fit", FIT_FILES)
    predicted = np.genfromtxt(folder / "predictions.csv", delimiter=",", names=True)["prediction"]
    if np.isfinite(predicted).sum() != SUBJECTS:
        sys.exit(f"Expected {SUBJECTS} finite predictions; got {predicted}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--full", action="store_true", help="do the same with the last commit's git URL, and run the demo"
    )
    full, start = parser.parse_args().full, time.monotonic()

    def report(step: str) -> None:
        print(f"{time.monotonic() - start:4.0f} s  {step}", flush=True)

    def check(requirement: str | Path, name: str, files: list[Path], site: Path) -> None:
        install(requirement, site)
        require_sources(files, site)
        report(f"{name} installs, and holds every source file")
        fit_study(site.with_name(f"study-{site.name}"), site)
        report("`pyrogrove fit` and `predict` run from it, on NIfTI files")

    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary).resolve()
        listed = git_files("ls-files", "--cached", "--others", "--exclude-standard")
        files = [file for file in listed if (ROOT / file).is_file()]
        wheel = build_wheel(files, work)
        check(wheel, wheel.name, files, work / "from-wheel")
        if full:
            committed = git_files("ls-tree", "-r", "--name-only", "HEAD")
            check(f"git+{ROOT.as_uri()}", "the last commit's git URL", committed, site := work / "from-git")
            print(run(site / "bin" / "pyrogrove", "demo", "--out", "demo", cwd=work, site=site), end="")
            require_files(work / "demo", DEMO_FILES)
            report("`pyrogrove demo` runs from it")


if __name__ == "__main__":
    main()
