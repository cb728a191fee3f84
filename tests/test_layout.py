"""The import rules of docs/development.md."""

import ast
import re

import pytest

from tests.support import ROOT, run_python

ALLOWED_PACKAGES = {
    "ops": set(),
    "point2point": {"ops"},
    "hilbertnet": {"ops"},
    "datasets": {"ops"},
    "configs": set(),
    "experiments": {"ops", "point2point", "hilbertnet", "datasets", "configs"},
}
# Each subpackage of `experiments` may import only those before it, so there is no cycle.
EXPERIMENT_LAYERS = [
    *("console", "cli", "networks", "artifacts", "presets", "metrics", "visualization"),
    *("inference", "export", "tasks", "training"),
]
LEAF_SUBPACKAGES = ["benchmarks", "reproduction"]
BACKEND_MODULE = ROOT / "ops/tensor/backend.py"


def iter_imports(path):
    """Yields the dotted name of everything that a module imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def list_modules(*packages):
    paths = [path for package in packages for path in (ROOT / package).rglob("*.py")]
    return paths + [path for package in packages for path in ROOT.glob(f"{package}.py")]


def collect_imports(*packages):
    return {name for path in list_modules(*packages) for name in iter_imports(path)}


@pytest.mark.parametrize("package", ALLOWED_PACKAGES)
def test_packages_import_in_one_direction(package):
    imported = {name.split(".")[0] for name in collect_imports(package)}
    assert imported & set(ALLOWED_PACKAGES) <= ALLOWED_PACKAGES[package] | {package}


@pytest.mark.parametrize("subpackage", EXPERIMENT_LAYERS + LEAF_SUBPACKAGES)
def test_experiments_subpackages_import_only_lower_layers(subpackage):
    names = collect_imports(f"experiments/{subpackage}")
    imported = {name.split(".")[1] for name in names if name.startswith("experiments.")}
    rank = [*EXPERIMENT_LAYERS, subpackage].index(subpackage)
    assert imported <= {*EXPERIMENT_LAYERS[:rank], subpackage}


def test_experiments_holds_only_commands_and_ranked_subpackages():
    commands = [path for path in ROOT.glob("experiments/[!_]*.py") if path.stem != "console"]
    assert commands and all('__name__ == "__main__"' in path.read_text() for path in commands)
    subpackages = {path.parent.name for path in ROOT.glob("experiments/*/__init__.py")}
    assert subpackages <= {*EXPERIMENT_LAYERS, *LEAF_SUBPACKAGES}


def test_ops_and_layers_import_a_backend_only_in_the_backend_module():
    paths = {
        path
        for path in list_modules("ops", "point2point", "hilbertnet")
        if {name.split(".")[0] for name in iter_imports(path)} & {"tensorflow", "jax"}
    }
    assert paths == {BACKEND_MODULE}


def test_private_library_names_appear_only_in_the_backend_module():
    pattern = re.compile(
        r"tensorflow\.(python|compiler)|tf\.__internal__|keras\.src|--(tf_)?xla_"
        r"|\._(flatten_layers|momentums|get_variable_index)\b"
    )
    paths = {path for path in list_modules(*ALLOWED_PACKAGES) if pattern.search(path.read_text())}
    assert paths == {BACKEND_MODULE}


def test_datasets_shares_no_module_name_with_hugging_face():
    reserved = "__init__ builder config io utils info load splits features download search table"
    reserved += " combine data_files exceptions fingerprint hub inspect naming streaming formatting"
    assert not {path.stem for path in (ROOT / "datasets").iterdir()} & set(reserved.split())


def test_numpy_ops_and_the_reader_import_without_tensorflow():
    code = "import sys, ops.hilbert, ops.sampling, ops.distances, datasets.reading\n"
    code += "print({'tensorflow', 'keras'} & set(sys.modules))"
    assert run_python("-c", code).stdout.strip() == "set()"
