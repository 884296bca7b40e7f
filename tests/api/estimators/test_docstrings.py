"""Each estimator's docstring is written out in its source, names every argument, and has an example that runs."""

import ast
import doctest
import inspect
import re

import pytest

import pyrogrove
from pyrogrove.models import Likelihood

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
    assert sorted(named) == sorted(cls().get_params())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("cls", [*ESTIMATORS, Likelihood])
def test_the_example_runs(cls):
    example = doctest.DocTestParser().get_doctest(cls.__doc__, {}, cls.__name__, None, None)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed
