"""The viewer's data, and both pages in a real browser. Every planted effect is negative and on the left."""

import base64
import gzip
import io
import json
import re
import shutil
from contextlib import contextmanager

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy import stats

from pyrogrove import BNNRegressor, STGPRegressor, cross_validate, load
from pyrogrove.datasets.images.atlases import read_atlas

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = {"chains": 2, "warmup": 300, "draws": 40, "thin": 5, "random_state": 0, "progress": False}
MARKUP = "</script><img src=x>"
#: The first axis runs from right to left.
SHAPE, AFFINE = (10, 9, 6), nib.affines.from_matvec(np.diag([-8.0, 8, 8]), (36, -50, -8))
ATLAS = read_atlas((1 + np.indices(SHAPE)[0] // 5, {1: "Right", 2: f"Left {MARKUP}"}))


@pytest.fixture(scope="module")
def lesions():
    rng, places = np.random.default_rng(0), np.indices(SHAPE).reshape(3, -1).T
    distances = np.linalg.norm(places - rng.uniform(0, SHAPE, (250, 1, 3)), axis=2)
    maps = (distances < rng.uniform(1.5, 4, (250, 1))).reshape(-1, *SHAPE).astype(np.uint8)
    y = 0.7 * rng.standard_normal(250) - stats.zscore(maps[:, 6:8, 2:4, 2:4].sum((1, 2, 3)))
    X = pd.DataFrame({"image": [nib.Nifti1Image(one, AFFINE) for one in maps], "age": rng.normal(60, 9, 250)})
    return X, y, 0.512 * maps.sum((1, 2, 3))


@pytest.fixture(scope="module")
def volume(lesions):
    return STGPRegressor(family="gaussian", **SHORT).fit(*lesions[:2])


@pytest.fixture(scope="module")
def cifti(ball):
    """Two images a subject. The second matters at the left hemisphere's side, and in the left putamen."""
    sides = [ball(200, x=x) for x in (-35, 35)]
    models = nib.cifti2.BrainModelAxis.from_surface(np.arange(10, 200), 200, "CortexLeft")
    models += nib.cifti2.BrainModelAxis.from_surface(np.arange(200), 200, "CortexRight")
    for name, first in (("PutamenLeft", 0), ("PutamenRight", 4)):
        inside = np.zeros((6, 3, 3))
        inside[first : first + 2] = 1
        models += nib.cifti2.BrainModelAxis.from_mask(
            inside, name, nib.affines.from_matvec(9 * np.eye(3), (-22.5, 0, 0))
        )
    planted = np.r_[sides[0][0][10:, 0] < -61, np.zeros(200), np.ones(9), np.zeros(27)] > 0
    values = np.random.default_rng(0).standard_normal((2, 200, len(models))).astype(np.float32)
    header = nib.cifti2.ScalarAxis(["map"]), models
    X = pd.DataFrame(
        {
            name: [nib.Cifti2Image(x[None], header) for x in own]
            for name, own in zip(["a", MARKUP], values, strict=True)
        }
    )
    model = STGPRegressor(mesh=sides, image_columns=list(X), family="gaussian", **SHORT)
    return model.fit(X, -values[1][:, planted].sum(1) + values[0, :, 0] * 0.1)


@pytest.fixture(scope="module")
def curve():
    X = np.random.default_rng(0).standard_normal((120, 30))
    return STGPRegressor(**SHORT).fit(X, -X[:, 5:9].sum(1) + X[:, 20] * 0.1)


def viewer(model, folder, atlas=None):
    model.posterior_.write_viewer(folder / "viewer.html", 0.05, atlas, "auto", MARKUP)
    return folder / "viewer.html"


def data_of(path):
    def unpack(node):
        return (
            np.frombuffer(gzip.decompress(base64.b64decode(node["packed"])), node["type"])
            if "packed" in node
            else node
        )

    page = path.read_text(encoding="utf-8")
    assert (
        MARKUP not in page and page.count("</script>") == 3 and not re.search(r'(src|href)="(?!data:)', page)
    )
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1], object_hook=unpack)


def at_millimetres(grid, points):
    cells = np.round((points - grid["start"]) / grid["step"]).astype(int)
    return grid["values"].reshape(grid["shape"])[tuple(cells.T)]


def test_each_voxel_of_a_shared_model_is_shown_at_its_own_place(volume, tmp_path):
    model = load(volume.save(tmp_path / "model.nc"), private=False)
    data, mask = data_of(path := viewer(model, tmp_path, ATLAS)), volume.space_.mask
    points = nib.affines.apply_affine(AFFINE, np.argwhere(mask))
    elements = at_millimetres(data["volume"]["index"], points) - 1
    maps = {own["name"]: own["values"][elements] for own in data["layers"][0]["maps"]}
    assert min(data["volume"]["index"]["step"]) > 0 and "Lesion overlap" in maps
    np.testing.assert_allclose(maps["Mean effect"], volume.effect_[mask], rtol=1e-6)
    np.testing.assert_allclose(maps["SD of the effect"], volume.effect_sd_[mask], rtol=1e-6)
    np.testing.assert_allclose(maps["Inclusion probability"], volume.inclusion_probability_[mask], rtol=1e-6)
    assert points[maps["Regions"] == -1, 0].max() < 0
    names = np.array(data["atlas"]["names"])[data["atlas"]["codes"][elements]]
    assert ((names == "Right") == (points[:, 0] > 0)).all()
    assert data["regions"][0]["words"][1:3] == [f"left, Left {MARKUP}", f"lower {MARKUP}"]
    assert path.stat().st_size < 3e6
    assert ("did not converge" in path.read_text(encoding="utf-8")) == bool(
        model.diagnostics().attrs["problems"]
    )


def test_table_one_gives_the_lesion_volume_with_and_without_the_private_part(volume, lesions, tmp_path):
    millilitres = lesions[2]
    moments = f"<td>{millilitres.mean():.3g} ({millilitres.std(ddof=1):.3g})</td>"
    quartiles = "<td>{1:.3g} ({0:.3g} to {2:.3g})</td>".format(*np.quantile(millilitres, [0.25, 0.5, 0.75]))
    for private, expected in ((True, moments + quartiles), (False, moments + "<td></td>")):
        model = load(volume.save(tmp_path / "model.nc"), private=private)
        page = model.report(tmp_path / "report.html", background=None).read_text(encoding="utf-8")
        assert expected in re.search(r"<td>lesion volume \(ml\).*", page)[0]
        assert "allows for lesion volume and age." in page and ">lower outcome<" in page


def test_grayordinates_are_shown_on_their_surface_and_in_their_volume(cifti, tmp_path):
    data = data_of(viewer(cifti, tmp_path))
    effect = np.append(0, data["layers"][1]["maps"][1]["values"])
    left, right = data["surfaces"]
    assert (left["side"], data["images"]) == ("left", ["a", MARKUP]) and not left["index"][:10].any()
    np.testing.assert_allclose(effect[left["index"][10:]], cifti.effect_[1, :190], rtol=1e-6)
    assert left["points"][0][effect[left["index"]].argmin()] < -0.8 and effect[right["index"]].min() > -0.3
    subcortex = effect[at_millimetres(data["volume"]["index"], np.array([[-22.5, 9, 9], [22.5, 9, 9]]))]
    assert subcortex[0] < -0.5 < -0.2 < subcortex[1]


def test_a_curve_gets_pictures_and_a_table_an_error(curve, tmp_path):
    path = viewer(curve, tmp_path)
    assert not data_of(path)["layers"] and path.read_text(encoding="utf-8").count("<img data-image") == 4
    assert path.stat().st_size < 5e5
    table = BNNRegressor(1, progress=False).fit(
        np.random.default_rng(0).normal(size=(30, 2)), np.arange(30.0)
    )
    with pytest.raises(ValueError, match="Only a model of images"):
        viewer(table, tmp_path)


@pytest.fixture(scope="module")
def browse():
    """Opens a file with the network off, and fails if it makes a request or logs an error."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--enable-unsafe-swiftshader"])

        @contextmanager
        def opened(path):
            page, trouble = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True), []
            page.on("request", lambda x: x.url.startswith((path.as_uri(), "data:")) or trouble.append(x.url))
            page.on("console", lambda x: x.type == "error" and trouble.append(x.text))
            page.on("pageerror", lambda error: trouble.append(error))
            page.goto(path.as_uri())
            yield page
            page.close()
            assert not trouble

        yield opened
        browser.close()


def press(page, name, value):
    page.wait_for_selector("body[aria-busy=false]")
    page.click(f"button[name={name}][value='{value}']")
    page.wait_for_selector("body[aria-busy=false]")


def coloured(page, selector):
    """The horizontal places, from 0 to 1, of an element's clearly blue and clearly red pixels."""
    red, green, blue = imread(io.BytesIO(page.locator(selector).screenshot()))[..., :3].transpose(2, 1, 0)
    return [
        np.nonzero((one > other + 0.25) & (one > green + 0.1))[0] / len(red)
        for one, other in ((blue, red), (red, blue))
    ]


@pytest.mark.slow
def test_a_browser_shows_a_negative_effect_on_the_left_in_blue(browse, volume, tmp_path):
    with browse(viewer(volume, tmp_path, ATLAS)) as page:
        for at in reversed(range(5)):
            press(page, "map", at)
            for view in ("#slice-1", "#slice-2"):
                blue, red = coloured(page, view)
                signed, other = (blue, red) if at < 2 else (red, blue)
                assert len(signed) > 100 and len(other) < len(signed) / 4
                assert at not in (0, 1, 3) or signed.mean() < 0.47
        assert re.match(r"\(−.*Left </script>.*region 1 · Mean effect: −", page.inner_text("#readout"))
        box = page.locator("#slice-2").bounding_box()
        page.mouse.click(box["x"] + 0.6 * box["width"], box["y"] + 0.5 * box["height"])
        page.locator("#readout", has_text="Right").wait_for()
        assert re.fullmatch(r"x = \d+ mm", page.inner_text("#at-0"))
        page.locator("#cut-0").fill("1")
        page.locator("#at-0", has_text="x = −").wait_for()


@pytest.mark.slow
def test_a_browser_shows_surfaces_subcortex_and_pictures(browse, cifti, curve, tmp_path):
    with browse(viewer(cifti, tmp_path)) as page:
        press(page, "region", cifti.find_regions().table()["structure"].tolist().index("putamen left"))
        press(page, "view", "lateral")
        press(page, "map", 1)
        assert page.inner_text("button[name=image][aria-pressed=true]") == MARKUP
        assert len(coloured(page, "#surface-0")[0]) > 1000 > 10 * len(coloured(page, "#surface-1")[0])
        assert coloured(page, "#slice-2")[0].mean() < 0.45
        page.hover("#surface-0")
        page.click("#surface-0", delay=300)
        page.locator("#readout", has_text=re.compile("left vertex.*Mean effect: −")).wait_for()
        press(page, "view", "medial")
        assert len(coloured(page, "#surface-0")[0]) < 100
    with browse(viewer(curve, tmp_path)) as page:
        press(page, "map", 2)
        assert page.locator("img:visible").get_attribute("alt") == "SD of the effect"


@pytest.mark.slow
def test_the_reports_opening_fits_the_first_screen(browse, volume, lesions, tmp_path):
    validation = cross_validate(volume, *lesions[:2], cv=2)
    with browse(volume.report(tmp_path / "report.html", atlas=ATLAS, validation=validation)) as page:
        opening = page.locator("#opening")
        box = opening.bounding_box()
        assert box["y"] + box["height"] < 800 and box["x"] > 0 and box["x"] + box["width"] < 1280
        assert all(text in opening.inner_text() for text in ("lower outcome", "age alone", MARKUP))
        blue, red = ((places < 0.85).sum() for places in coloured(page, "#opening img"))  # not the colour bar
        assert blue > 100 and red < blue / 4
