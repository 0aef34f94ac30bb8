"""Files from every format version must go on working. If one fails, mend `load`, not the file."""

import json
import zipfile

import numpy as np
import pytest

import vbcore
from tests.io.saving.cases import CASES, answers, fitted
from tests.io.saving.make_fixtures import FOLDER, from_json
from vbcore.io.model_file import VERSION

FILES = sorted(FOLDER.glob("version*/*.vbcore"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_old_file_gives_the_answers_that_it_gave_when_written(path):
    record = json.loads(path.with_suffix(".json").read_text())
    data = {key: from_json(node) for key, node in record["data"].items()}
    found = answers(vbcore.load(path), data)
    for key, expected in record["answers"].items():
        if found[key].dtype.kind == "f":
            # Other processors round differently, and these two come from searches.
            tolerance = 1e-3 if key in ("topic_shares", "completion", "evidence") else 1e-9
            np.testing.assert_allclose(found[key], expected, tolerance, tolerance, err_msg=key)
        else:
            assert found[key].tolist() == expected


@pytest.mark.parametrize("name", CASES)
def test_a_change_to_what_is_stored_comes_with_a_new_version(name):
    with zipfile.ZipFile(FOLDER / f"version{VERSION}" / f"{name}.vbcore") as archive:
        document = json.loads(archive.read("vbcore.json"))
    assert vars(fitted(name)[0]).keys() == {*document["parameters"], *document["attributes"]}
