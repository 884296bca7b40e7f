import csv
import subprocess
import sys

import pandas as pd
import pytest

from pyrogrove.utils.writing import atomic, check_writable, write_csv


def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path):
    (path := tmp_path / "a.txt").write_text("earlier")
    with pytest.raises(OSError, match="No space"), atomic(path) as partial:
        partial.write_text("half")
        raise OSError(28, "No space left on device")
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_a_kill_leaves_the_earlier_file_whole(tmp_path):
    (path := tmp_path / "a.txt").write_text("earlier")
    code = (
        "import os, sys; from pyrogrove.utils.writing import atomic\n"
        "with atomic(sys.argv[1]) as partial: partial.write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 9
    assert path.read_text() == "earlier"


def test_an_unusable_path_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Cannot write in"):
        check_writable(tmp_path / "file" / "model.nc")
    with pytest.raises(OSError, match="is a folder"):
        check_writable(tmp_path)


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write_csv(pd.DataFrame({"=id": ["=1+1", "@a", "-b", "007"], "x": [-1.5, 2, 3, 4]}), tmp_path / "a.csv")
    rows = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert rows == [["'=id", "x"], ["'=1+1", "-1.5"], ["'@a", "2.0"], ["'-b", "3.0"], ["007", "4.0"]]
