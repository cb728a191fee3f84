"""Runs the examples in the docstrings of both packages' layers and models."""

import doctest

import keras
import numpy as np
import pytest

import hilbertnet
import point2point

EXAMPLES = [
    pytest.param(package, member, id=f"{package.__name__}.{name}")
    for package in (point2point, hilbertnet)
    for module in (package.layers, package.models)
    for name, member in vars(module).items()
    if callable(member) and member.__module__.startswith(module.__name__)
    if ">>>" in (member.__doc__ or "")
]


@pytest.mark.parametrize(("package", "member"), EXAMPLES)
def test_docstring_example_prints_its_documented_output(package, member):
    namespace = {"keras": keras, "np": np, **vars(package)}
    example = doctest.DocTestParser().get_doctest(member.__doc__, namespace, "example", None, None)
    results = doctest.DocTestRunner().run(example)
    assert results.attempted and not results.failed
