import zipfile

import pandas as pd
import pytest

from pyrogrove.datasets.public import uci


@pytest.mark.parametrize("name", ["auto", "housing", "power", "crime", "concrete"])
def test_raw_files_give_the_cleaned_tables(name, data_dir):
    x, y = uci.load_uci(name)
    clean = pd.read_csv(data_dir / "tabular" / f"{name.replace('auto', 'auto_mpg')}.csv").astype(float)
    pd.testing.assert_frame_equal(x.join(y), clean)


def test_a_cached_archive_with_other_contents_is_refused(tmp_path, monkeypatch):
    monkeypatch.delenv("PYROGROVE_DATA", raising=False)
    monkeypatch.setenv("PYROGROVE_CACHE", str(tmp_path))
    (tmp_path / "tabular/raw").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "tabular/raw/CCPP.zip", "w") as archive:
        archive.writestr("CCPP/Folds5x2_pp.xlsx", "something else")
    with pytest.raises(OSError, match="another checksum"):
        uci.load_uci("power")


def test_an_unknown_name_lists_the_known():
    with pytest.raises(ValueError, match="auto, housing"):
        uci.load_uci("iris")


@pytest.mark.parametrize(
    ("name", "published"),
    [("housing", "baadf72995725d76"), ("concrete", "710076c66b9ca3f8"), ("power", "ccd490981db2a2f0")],
)
def test_a_download_is_held_to_the_archives_own_checksum(name, published, monkeypatch):
    def fetch(path, url, sha256, member=None):
        raise LookupError(sha256)

    monkeypatch.setattr(uci, "fetch", fetch)
    with pytest.raises(LookupError, match=f"^{published}"):
        uci.load_uci(name)
