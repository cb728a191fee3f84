import os
from pathlib import Path

import hypothesis
import numpy as np
import pytest

from experiments import console

# These slow modules start first, so that no worker runs one while the other is idle. The first two
# share few Numba kernels, which both workers would otherwise compile at the same time.
FIRST_MODULES = ("test_reconstruct", "test_sinkhorn", "test_docs")

# The workers already occupy the cores, and idle pool threads spin.
for variable in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
with console.reduce_import_time():
    console.start_tensorflow()
hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(FIRST_MODULES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def isolate_user_cache(tmp_path_factory):
    """Keeps the XLA cache of the commands that tests start out of the user's home directory."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """A directory with `files/` and the datasets that docs/development.md lists."""
    if not os.environ.get("POINT2POINT_DATA"):
        pytest.skip("set POINT2POINT_DATA to run the tests on real data")
    return Path(os.environ["POINT2POINT_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)
