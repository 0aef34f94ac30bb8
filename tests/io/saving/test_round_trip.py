import io

import pytest

import vbcore
from tests.io.saving.cases import CASES, fitted


def saved(model):
    vbcore.save(model, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_saves_to_the_same_bytes(name):
    first = saved(fitted(name)[0])
    assert saved(vbcore.load(io.BytesIO(first))) == first
