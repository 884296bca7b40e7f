"""Each estimator's docstring is written out in its source, where editors find it, and has an example."""

import ast
import inspect
import re

import pytest

import pyrogrove

ESTIMATORS = [
    getattr(pyrogrove, name) for name in pyrogrove.__all__ if name.endswith(("Regressor", "Classifier"))
]


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_editors_find_every_argument(cls):
    written = ast.get_docstring(ast.parse(inspect.getsource(cls)).body[0])
    assert written == inspect.getdoc(cls)
    section = written.partition("Parameters\n----------\n")[2].partition("\n\n")[0]
    named = [
        name for line in re.findall(r"^\w[\w, ]*", section, re.MULTILINE) for name in re.findall(r"\w+", line)
    ]
    assert ">>>" in written and sorted(named) == sorted(cls().get_params())
