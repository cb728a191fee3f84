import pytest

from experiments.cli.task_table import TASKS
from tests.experiments.training.tiny_task import TINY_TASK_ENTRY


@pytest.fixture(autouse=True)
def use_tiny_task(monkeypatch):
    monkeypatch.setitem(TASKS, "reconstruct", TINY_TASK_ENTRY)
