import pytest


@pytest.fixture(autouse=True)
def _rendered():
    """Draw every figure that a test made, since some faults show only then."""
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    yield
    try:
        for number in pyplot.get_fignums():
            pyplot.figure(number).draw_without_rendering()
    finally:
        pyplot.close("all")
