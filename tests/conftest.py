import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from vbcore import _kernels

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=_kernels.AVAILABLE)
def isa(request):
    """Run a test once on each instruction set that this machine has."""
    default = _kernels.active()
    _kernels.use(request.param)
    yield request.param
    _kernels.use(default)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets, which the project does not ship."""
    if not os.environ.get("VBCORE_DATA"):
        pytest.skip("set VBCORE_DATA to the folder of public data sets")
    return Path(os.environ["VBCORE_DATA"])
