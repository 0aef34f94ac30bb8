import contextlib
import copy
import io
import json
import pickle
import struct
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest

import vbcore
from tests.io.saving.cases import CASES, answers, fitted, loaded, saved
from vbcore.io import InputError


def unpacked(name):
    with zipfile.ZipFile(io.BytesIO(saved(fitted(name)[0]))) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    return json.loads(members.pop("vbcore.json")), members


def packed(document, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in {"vbcore.json": json.dumps(document), **members}.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def array_files(node):
    if isinstance(node, dict) and node.get("type") == "array":
        yield node["file"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from array_files(child)


def places(node):
    """Each container in a document, with each of its keys."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(min(len(node), 8)):
            yield node, key
            yield from places(node[key])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a vbcore model; it is empty"),
        (b"id,text\n1,hello\n", "not a vbcore model"),
        (pickle.dumps({}), "looks like a pickle"),
        (npy(np.ones(3)), "not a vbcore model"),
        (b"PK\x05\x06" + bytes(18), "not a vbcore model"),
        (packed([1], {}), "not a vbcore model"),
    ],
    ids=range(6),
)
def test_a_foreign_file_is_refused_by_name(tmp_path, content, cause):
    (path := tmp_path / "other.bin").write_bytes(content)
    with pytest.raises(InputError, match=rf"other\.bin: .*{cause}"):
        vbcore.load(path)


def test_a_missing_file_is_an_ordinary_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        vbcore.load(tmp_path / "absent")


def test_a_newer_file_asks_for_an_upgrade():
    with pytest.raises(InputError, match=r"version 99.*upgrade vbcore"):
        loaded(packed({"format": "vbcore model", "version": 99}, {}))


def test_a_file_cut_anywhere_is_refused():
    content = saved(fitted("student_t")[0])
    for end in range(len(content)):
        with pytest.raises(InputError, match="cut short" if end > 40 else "not a vbcore model"):
            loaded(content[:end])


def test_a_changed_byte_is_refused_or_changes_nothing():
    content, n_refused = saved(fitted("student_t")[0]), 0
    for at in range(len(content)):
        try:
            model = loaded(content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :])
        except InputError:
            n_refused += 1
        else:
            assert saved(model) == content
    assert n_refused > 0.8 * len(content)


@pytest.mark.parametrize("name", CASES)
def test_every_missing_attribute_is_named(name):
    document, members = unpacked(name)
    optional = {"feature_names_in_", "lower_bound_" if name.startswith("aspect") else ""}
    for attribute in document["attributes"].keys() - optional:
        damaged = copy.deepcopy(document)
        del damaged["attributes"][attribute]
        with pytest.raises(InputError, match=f"damaged: {attribute} is missing"):
            loaded(packed(damaged, members))


@pytest.mark.parametrize("name", CASES)
def test_every_fitted_array_of_a_wrong_shape_or_type_is_refused(name):
    document, members = unpacked(name)
    # Nothing else in a model depends on the shapes of these.
    free = (
        "history_",
        "intensity_",
        "expected_counts_",
        "fixed_topic_indices_",
        "seeded_topic_indices_",
    )
    for attribute, node in document["attributes"].items():
        for member in array_files(node):
            array = np.load(io.BytesIO(members[member]))
            wrong = [array[None], np.zeros(array.shape, complex)]
            if array.dtype.kind == "f":
                wrong.insert(0, np.zeros(array.shape, int))
            if array.ndim and attribute not in free:
                wrong += [array[1:], array[:0], np.concatenate([array, array])]
            for other in wrong if attribute != "predictive_factor_" else wrong[:3]:
                with pytest.raises(InputError, match="damaged"):
                    loaded(packed(document, {**members, member: npy(np.array(other, order="C"))}))


@pytest.mark.parametrize("name", CASES)
def test_any_wrong_value_in_the_document_gives_an_error_or_an_answer(name):
    (document, members), data = unpacked(name), fitted(name)[1]
    wrong, rng, n_refused = [None, -1, 0, 10**12, 0.5, "x", [], {}], np.random.default_rng(0), 0
    for container, key in places(document):
        kept, container[key] = container[key], wrong[rng.integers(len(wrong))]
        try:
            model = loaded(packed(document, members))
        except InputError:
            n_refused += 1
        else:
            with warnings.catch_warnings(), contextlib.suppress(ValueError, TypeError):
                warnings.simplefilter("ignore")
                answers(model, data)
        container[key] = kept
    assert n_refused > 10


@pytest.mark.parametrize("name", CASES)
def test_absurd_numbers_in_any_array_give_an_error_or_an_answer(name):
    (document, members), data = unpacked(name), fitted(name)[1]
    for member, content in members.items():
        array = np.load(io.BytesIO(content))
        for fill in {"f": [np.nan, np.inf, -1.0, 0.0], "i": [-1, 2**30]}.get(array.dtype.kind, []):
            damaged = packed(document, {**members, member: npy(np.full_like(array, fill))})
            with warnings.catch_warnings(), contextlib.suppress(ValueError):
                warnings.simplefilter("ignore")
                assert answers(loaded(damaged), data)


def test_huge_declared_sizes_are_refused_without_taking_memory():
    document, members = unpacked("student_t")
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (10**5, 10**4)}
    np.lib.format.write_array_header_1_0(header, fields)
    lying = bytearray(packed(document, members))
    struct.pack_into("<II", lying, lying.rindex(b"PK\x01\x02") + 20, 2**31, 2**31)

    def with_note(note):
        return packed({**document, "attributes": {**document["attributes"], "a": note}}, members)

    files = [
        (packed(document, {**members, "0.npy": header.getvalue()}), "declares shape"),
        (bytes(lying), "more than it holds"),
        (packed(document, members, zipfile.ZIP_DEFLATED), "compressed"),
        (with_note({"type": "objects", "shape": [10**10], "items": [1]}), "reshape"),
        (with_note({"type": "strings", "shape": [10**10], "items": ["a"]}), "reshape"),
        (with_note(document["attributes"]["scale_"]), "used twice"),
    ]
    tracemalloc.start()
    try:
        for content, cause in files:
            with pytest.raises(InputError, match=cause):
                loaded(content)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_deep_nesting_is_refused():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("vbcore.json", "[" * 100_000)
    with pytest.raises(InputError, match="damaged"):
        loaded(buffer.getvalue())


def test_only_listed_classes_are_built():
    document, members = unpacked("gaussian_full_em")
    with pytest.raises(InputError, match="'show_config' is not one of vbcore's estimators"):
        loaded(packed({**document, "estimator": "show_config"}, members))
    document["attributes"]["family_"] = {"type": "object", "class": "show_config", "fields": {}}
    with pytest.raises(InputError, match="'show_config' is not a class"):
        loaded(packed(document, members))


def test_a_pickled_array_is_not_opened():
    document, members = unpacked("student_t")
    with pytest.raises(InputError, match="not a type of array"):
        loaded(packed(document, {**members, "0.npy": npy(np.array([None, 1, 2]))}))


@pytest.mark.parametrize("name", ["score_samples", "n_jobs"])
def test_an_attribute_cannot_hide_a_method_or_a_parameter(name):
    document, members = unpacked("student_t")
    document["attributes"][name] = 1
    with pytest.raises(InputError, match="not a fitted attribute"):
        loaded(packed(document, members))


def test_a_sparse_matrix_with_an_index_outside_it_is_refused():
    document, members = unpacked("imaging_sparse")
    member = document["parameters"]["operator"]["indices"]["file"]
    members[member] = npy(np.load(io.BytesIO(members[member])) + 1)
    with pytest.raises(InputError, match=r"in operator.*outside 0 to 11"):
        loaded(packed(document, members))


def test_a_generator_placed_outside_its_buffer_is_refused():
    document, members = unpacked("gaussian_diag_vb")
    state = dict(document["parameters"]["random_state"]["state"]["items"])["state"]
    next(pair for pair in state["items"] if pair[0] == "pos")[1] = 625
    with pytest.raises(InputError, match="in random_state, the state"):
        loaded(packed(document, members))
