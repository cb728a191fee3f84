"""Checks that the public API has the docstrings from which its reference is generated."""

import ast
import re

import pytest

from tests.support import ROOT

PACKAGES = ("ops", "point2point", "hilbertnet", "datasets")
# Keras defines these methods, and the layer's class docstring gives the shapes.
KERAS_METHOD_PATTERN = re.compile(r"build|call|compute_output_\w+|get_config|from_config")
EMPTY_RESULT_TYPES = ("None", "NoReturn", "Iterator[None]")  # The last is a context manager.
FUNCTION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef)


def walk_body(node):
    """Yields the nodes in a function, except those in its nested functions and classes."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (*FUNCTION_NODES, ast.ClassDef, ast.Lambda)):
            yield child
            yield from walk_body(child)


def list_required_sections(function):
    """Returns a regular expression for each section that a function's docstring needs."""
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    nodes = list(walk_body(function))
    has_result = function.returns and ast.unparse(function.returns) not in EMPTY_RESULT_TYPES
    errors = [ast.unparse(node.exc) for node in nodes if isinstance(node, ast.Raise) and node.exc]
    is_required = {
        "Args": parameters - {"self", "cls"},
        "Returns|Yields": has_result,
        "Raises": set(errors) - {"NotImplementedError"},
    }
    return [section for section in is_required if is_required[section]]


def is_exempt(method):
    decorators = " ".join(map(ast.unparse, method.decorator_list))
    is_inherited_or_property = re.search(r"override|overload|property|\.setter", decorators)
    return is_inherited_or_property or KERAS_METHOD_PATTERN.fullmatch(method.name)


def find_violations(node, name):
    """Yields a message for each missing docstring or section of a definition and its methods."""
    docstring, function = ast.get_docstring(node) or "", node
    if docstring.startswith("See `"):  # Implements the contract of the method that it names.
        return
    if not docstring:
        yield f"{name}: no docstring"
    if isinstance(node, ast.ClassDef):
        methods = {child.name: child for child in node.body if isinstance(child, FUNCTION_NODES)}
        for method_name, method in methods.items():
            if not method_name.startswith("_") and not is_exempt(method):
                yield from find_violations(method, f"{name}.{method_name}")
        if function := methods.get("__init__"):  # The class's docstring may document it.
            docstring += "\n" + (ast.get_docstring(function) or "")
    if function and docstring.strip():
        for section in list_required_sections(function):
            if not re.search(rf"(?m)^({section}):$", docstring):
                yield f"{name}: no {section} section"


def parse_public_definitions(path):
    nodes = ast.parse(path.read_text()).body
    definitions = [node for node in nodes if isinstance(node, (*FUNCTION_NODES, ast.ClassDef))]
    return {node.name: node for node in definitions if not node.name.startswith("_")}


@pytest.mark.parametrize("package", PACKAGES)
def test_public_definitions_have_complete_docstrings(package):
    violations = [
        message
        for path in sorted((ROOT / package).rglob("*.py"))
        for name, node in parse_public_definitions(path).items()
        for message in find_violations(node, f"{path.relative_to(ROOT)}: {name}")
    ]
    assert not violations, "\n".join(violations)


def test_entry_points_of_experiments_have_complete_docstrings():
    page = (ROOT / "docs/api/pages/experiments.md").read_text()
    entry_points = re.findall(r"(?m)^::: (.*)\.(\w+)$", page)
    assert entry_points
    violations = []
    for module, name in entry_points:
        node = parse_public_definitions(ROOT / f"{module.replace('.', '/')}.py")[name]
        violations += find_violations(node, f"{module}.{name}")
    assert not violations, "\n".join(violations)


def test_find_violations_reports_each_omission():
    source = """
class Counter:
    "Counts."
    def __init__(self, limit: int) -> None: ...
    def reset(self) -> None: ...
    def add(self, count: int) -> int:
        "Adds."
        raise ValueError(count)
    @override
    def close(self) -> None: ...
"""
    assert sorted(find_violations(ast.parse(source).body[0], "Counter")) == [
        "Counter.add: no Args section",
        "Counter.add: no Raises section",
        "Counter.add: no Returns|Yields section",
        "Counter.reset: no docstring",
        "Counter: no Args section",
    ]
