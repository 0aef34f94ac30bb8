"""Write the fixtures that the current format version lacks. Existing ones are never replaced.

python -m tests.io.saving.make_fixtures
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import vbcore
from tests.io.saving.cases import CASES, answers, fitted
from vbcore.io.model_file import VERSION

FOLDER = Path(__file__).parent / "fixtures"
#: Enough rows to see every group, and few enough to keep the files small.
N_ROWS = 16


def to_json(value):
    if isinstance(value, pd.DataFrame):
        return {"columns": value.to_dict("list")}
    if value is None:
        return None
    array = np.asarray(value)
    if array.dtype == object and isinstance(array[0], tuple):
        return {"pairs": [[text, date.isoformat()] for text, date in array]}
    items = array.astype(str) if array.dtype.kind == "M" else array
    return {"dtype": array.dtype.str, "items": items.tolist()}


def from_json(node):
    if node is None:
        return None
    if "columns" in node:
        return pd.DataFrame(node["columns"])
    if "pairs" in node:
        return np.fromiter(((a, np.datetime64(b).item()) for a, b in node["pairs"]), object)
    return np.array(node["items"], node["dtype"])


def main():
    folder = FOLDER / f"version{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name in CASES:
        if (path := folder / f"{name}.vbcore").exists():
            continue
        model, data = fitted(name)
        # The data are stored too, since NumPy's random numbers may change between its releases.
        data = {key: to_json(_first_rows(value)) for key, value in data.items()}
        found = answers(model, {key: from_json(node) for key, node in data.items()})
        record = {"data": data, "answers": {key: value.tolist() for key, value in found.items()}}
        path.with_suffix(".json").write_text(json.dumps(record) + "\n")
        vbcore.save(model, path)
        print(path)


def _first_rows(value):
    if isinstance(value, vbcore.io.Corpus):
        return value.counts[:N_ROWS].toarray()
    return None if value is None else value[:N_ROWS]


if __name__ == "__main__":
    main()
