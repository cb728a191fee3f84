import importlib.metadata
import re
import runpy
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.support import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
REQUIREMENTS = {
    requirement.name: requirement
    for requirement in map(Requirement, PYPROJECT["project"]["dependencies"])
}


def test_setup_reports_the_required_python_version_and_the_reason(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 15, 1, "final", 0))
    with pytest.raises(SystemExit, match=r"needs Python 3\.14.*3\.15: TensorFlow has no build"):
        runpy.run_path(str(ROOT / "setup.py"))


def test_python_version_is_the_same_for_every_tool():
    version = (ROOT / ".python-version").read_text().strip()
    tools = PYPROJECT["tool"]
    assert SpecifierSet(PYPROJECT["project"]["requires-python"]) == f"=={version}.*"
    assert tools["mypy"]["python_version"] == version
    assert tools["ruff"]["target-version"] == "py" + version.replace(".", "")
    for path in ("README.md", ".ci/run", "setup.py"):
        venv_versions = re.findall(r"python([\d.]*) -m venv", (ROOT / path).read_text())
        assert set(venv_versions) == {version}, path


def test_serving_docs_install_the_versions_that_are_tested():
    text = (ROOT / "docs/deployment.md").read_text()
    requirements = re.search(r"pip install '(tensorflow.*?)' '(numpy.*?)'", text).groups()
    for requirement in map(Requirement, requirements):
        assert set(requirement.specifier) <= set(REQUIREMENTS[requirement.name].specifier)
        assert importlib.metadata.version(requirement.name) in requirement.specifier
    assert "2.6.0" not in Requirement(requirements[1]).specifier
