"""What the prose and the tables of release cd5df77's docs set in backticks still exists.

A flag must be an option of the command line. An argument must be a parameter of the function that it is shown with,
or else of some public function, and an attribute must belong to a public class. Prose does not say what a bare word
belongs to, so such a column, kind or setting need only be defined or spelt out somewhere in the source.
"""

import ast
import inspect
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest
import typer

import pyrogrove
from pyrogrove.cli.app import app

ROOT = Path(__file__).parents[2]
SHOWN = (Path(__file__).parent / "cd5df77" / "names.txt").read_text(encoding="utf-8").splitlines()
PACKAGES = pyrogrove, pyrogrove.analysis, pyrogrove.datasets, pyrogrove.inference, pyrogrove.models
SOURCE = "api", "analysis", "datasets", "inference", "models", "utils"
FILE = re.compile(
    r"\.(csv|tsv|txt|gz|nc|py|npz|nii|gii|mgh|mgz|html|pdf|svg|sha256|annot|label|curv|mat|pt)\b|/"
)
#: Text that shows nothing of ours: other software's names, and examples of a user's files.
NOT_OURS = re.compile(
    r"ConvergenceWarning|DTI|DataTree|KFold|MCMC|MemoryError|NUMBA_CACHE_DIR|NaN|Predictive|SurfaceImage|ValueError"
    r"|autocast|bfmi|inference_mode|init_loc_fn|init_to_mean|loo|no_grad|permuted_ols|plot_energy|savefig|ulimit"
    r"|subsample_size=|\.(Dataset|numpy|render_model|scheduler_address)|run\.pt|{hemi}\.aparc\.annot"
)
#: The source builds these from parts, so only the tests of the command line and of the readers can hold them.
BUILT = ["image_1", "image_2", "probability_LABEL", "survival_TIME", "patient_id", "subject_id"]
#: These changed on purpose. Each must be in CHANGELOG.md, which gives the step to upgrade.
CHANGED = []
#: A constant that the page on saved models shows to contributors.
INTERNAL = ["FORMAT"]


@cache
def parameters():
    """By the name of each public function, class and method, its parameters. An attribute has none."""
    found = defaultdict(set)
    objects = [(name, getattr(package, name)) for package in PACKAGES for name in package.__all__]
    for _, cls in objects.copy():
        if inspect.isclass(cls):
            objects += inspect.getmembers(cls)
            objects += [(name, None) for base in cls.__mro__ for name in inspect.get_annotations(base)]
    for name, value in objects:
        ours = callable(value) and str(getattr(value, "__module__", "")).startswith("pyrogrove")
        found[name].update(inspect.signature(value).parameters if ours else ())
    return dict(found)


@cache
def flags():
    commands = typer.main.get_command(app).commands.values()
    return {"--help"} | {flag for command in commands for option in command.params for flag in option.opts}


@cache
def words_of_the_source():
    """The names that the source defines or passes as keywords, its strings, and the facts of its findings."""
    words = set()
    for path in (path for folder in SOURCE for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.FunctionDef(name=word, decorator_list=[ast.Name(id="finding")]):
                    words.update([word], (fact.arg for fact in node.args.args))
                case ast.FunctionDef(name=word) | ast.ClassDef(name=word) | ast.keyword(arg=word):
                    words.add(word)
                case ast.Attribute(attr=word, ctx=ast.Store()) | ast.AnnAssign(target=ast.Name(id=word)):
                    words.add(word)
                case ast.Constant(value=str(word)):
                    words.add(word)
    return words


def missing_arguments(call):
    """`SGHMC(friction)` shows a class's parameters as bare names."""
    function = getattr(call.func, "attr", None) or call.func.id
    shown = [keyword.arg for keyword in call.keywords]
    if function[0].isupper():
        shown += [argument.id for argument in call.args if isinstance(argument, ast.Name)]
    known = parameters().get(function) or set().union(*parameters().values())
    return [f"{name}=" for name in shown if name not in known]


def missing_from(text):
    """The flags, arguments, attributes and words of one piece of text that the package lacks."""
    if "--" in text:
        return [flag for flag in re.findall(r"--[a-z-]+", text) if flag not in flags()]
    if FILE.search(re.sub(r'".*?"', "", text)):
        return []
    if variable := re.match(r"PYROGROVE_\w+", text):
        return [] if variable[0] in words_of_the_source() else [variable[0]]
    code = re.sub(r"=(?=\)|$)", "=...", text)  # as in `family=`
    code = re.sub(r"^\.", "model.", code)
    try:  # inside a call, `name=value` parses as an argument
        tree = ast.parse(f"print({code})")
    except SyntaxError:  # a shell command, a pattern or a cell's text
        return []
    missing, shown = [], tree.body[0].value.args
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id=name)) if name != "print" and name not in parameters():
                missing.append(f"{name}()")
            case ast.Call():
                missing += missing_arguments(node)
            case ast.Attribute(attr=name) if not name.endswith("_"):
                missing += [] if name in parameters() or hasattr(pyrogrove, name) else [f".{name}"]
            case ast.Attribute(attr=word) | ast.Constant(value=str(word)):
                missing += [word] if word not in words_of_the_source() else []
    known = words_of_the_source().union(parameters(), *parameters().values())
    return missing + [node.id for node in shown if isinstance(node, ast.Name) and node.id not in known]


def test_all_that_the_release_showed_exists():
    missing = sorted({name for text in SHOWN for name in missing_from(text)})
    excepted = BUILT + CHANGED + INTERNAL
    assert not [name for name in missing if name not in excepted and not NOT_OURS.fullmatch(name)]


def test_the_changelog_covers_each_exception():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert [name for name in CHANGED if f"`{name}`" not in changelog] == []


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        ("--voxel-size 4", "--voxel-size"),
        ("choose(fdr=0.1)", "choose()"),
        ("select(voxel_mm=4)", "voxel_mm="),
        ("SGHMC(viscosity)", "viscosity="),
        ("n_voxels=", "n_voxels="),
        ("why.heat_maps", ".heat_maps"),
        ("model.weights_of_units_", "weights_of_units_"),
        ('family="cauchy"', "cauchy"),
        ("no_such_column", "no_such_column"),
    ],
)
def test_each_kind_of_loss_is_noticed(text, missing):
    assert missing_from(text) == [missing]
