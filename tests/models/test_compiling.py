"""numba's cache is reused by a new process, and is cleared by a change to any compiled source."""

import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

from numba.core.dispatcher import Dispatcher

import pyrogrove
from pyrogrove.models import compiling

CALLEE = """
from small.models.compiling import jit

@jit()
def callee(x):
    return {factor} * x
"""
CALLER = """
from small.models.callee import callee
from small.models.compiling import jit

@jit()
def caller(x):
    return callee(x) + 1
"""
SCRIPT = "from small.inference.caller import caller; print(caller(10), len(caller.stats.cache_hits))"


def test_a_change_to_a_callee_in_another_file_clears_its_callers_cache(tmp_path):
    models, inference = tmp_path / "small" / "models", tmp_path / "small" / "inference"
    models.mkdir(parents=True)
    inference.mkdir()
    shutil.copy(compiling.__file__, models)
    (models / "callee.py").write_text(CALLEE.format(factor=2))
    (inference / "caller.py").write_text(CALLER)

    def result_and_cache_hits():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert result_and_cache_hits() == ["21", "0"]
    (models / "plain.py").write_text("NOTHING_IS_COMPILED_HERE = True")
    assert result_and_cache_hits() == ["21", "1"]
    (models / "callee.py").write_text(CALLEE.format(factor=3))
    assert result_and_cache_hits() == ["31", "0"]


def test_code_that_another_process_wrote_over_is_not_loaded(tmp_path, monkeypatch):
    def double(x):
        return 2 * x

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    first = compiling.jit()(double)
    assert (first(1), first(1.25)) == (2, 2.5)
    for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
    shutil.copy(for_integers, for_floats)
    again = compiling.jit()(double)
    assert again(1.25) == 2.5 and not again.stats.cache_hits


def test_the_key_covers_every_compiled_function_of_the_package():
    files = set()
    for folder in ("analysis", "datasets", "inference", "models", "utils"):
        package = importlib.import_module(f"{pyrogrove.__name__}.{folder}")
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            members = list(vars(importlib.import_module(found.name)).values())
            members += [method for cls in members if isinstance(cls, type) for method in vars(cls).values()]
            files |= {Path(x.py_func.__code__.co_filename) for x in members if isinstance(x, Dispatcher)}
    assert len(files) > 5 and files <= set(compiling.compiled_sources())
