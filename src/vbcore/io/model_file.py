"""A fitted estimator in one file: a ZIP archive of a JSON document and NumPy arrays.

docs/saving.md defines the format. Every release must read every earlier version, so a change to
what is stored needs a new `VERSION`, and a step in `load` that brings older documents up to date.
"""

import contextlib
import io
import json
import math
import os
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

import vbcore
from vbcore._validation import check_memory
from vbcore.io.atomic import atomic_write
from vbcore.io.errors import InputError, quoted
from vbcore.io.model_contents import ESTIMATORS, check_contents
from vbcore.io.model_values import Decoder, Encoder, checked_dtype, public_class

FORMAT = "vbcore model"
VERSION = 1
_DOCUMENT = "vbcore.json"
#: Where the first member's name lies in a ZIP archive.
_NAME_OFFSET = 30
#: scikit-learn's wiring to an enclosing estimator, which is no part of the model.
_NOT_SAVED = ("_metadata_request",)

File = str | os.PathLike[str] | IO[bytes]


def save(model: Any, path: File) -> None:
    """Write a fitted estimator to one file, with no pickle.

    An existing file is replaced only once the new one is whole.

    Parameters
    ----------
    model : estimator
        Any of vbcore's. An `AspectModel` takes its vocabulary and tokenizer with it.
    path : path or binary file
        By convention, the name ends in ".vbcore".

    Raises
    ------
    TypeError
        If the model holds code, such as a ``LinearOperator`` or a family of your own.
    """
    name = type(model).__name__
    if name not in ESTIMATORS or type(model) is not public_class(name):
        hint = " Save its `best`." if name == "Selection" else ""
        raise TypeError(
            f"save(model, path) takes one of vbcore's estimators, not "
            f"{type(model).__module__}.{name}.{hint}"
        )
    if not hasattr(model, "n_iter_"):
        from sklearn.exceptions import NotFittedError

        raise NotFittedError(f"This {name} is not fitted, so there is nothing to save.")
    encoder, parameters = Encoder(name), model.get_params(deep=False)
    left_out = {*parameters, *_NOT_SAVED}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": vbcore.__version__,
        "estimator": name,
        "parameters": encoder.fields(parameters),
        "attributes": encoder.fields({k: v for k, v in vars(model).items() if k not in left_out}),
    }
    try:
        check_contents(model)
    except ValueError as error:
        raise ValueError(f"This {name} cannot be saved: {error}.") from None
    with _opened(path, atomic_write, "wb") as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(_member(_DOCUMENT), json.dumps(document, allow_nan=False))
        for member, array in encoder.arrays.items():
            with archive.open(_member(member), "w", force_zip64=array.nbytes > 2**30) as out:
                npy.write_array_header_1_0(out, npy.header_data_from_array_1_0(array))
                out.write(array.reshape(-1).view(np.uint8).data)


def load(path: File) -> Any:
    """Read an estimator that `save` wrote, in this release or an earlier one.

    Nothing in the file is run, and only vbcore's own classes are built.

    Parameters
    ----------
    path : path or binary file

    Returns
    -------
    estimator
        Fitted. It gives the same results as the one that was saved, bit for bit.

    Raises
    ------
    vbcore.io.InputError
        A ``ValueError``, if the file is not a model, is damaged, or needs a newer vbcore.
    """
    with _opened(path, open, "rb") as stream:
        label = getattr(stream, "name", "<file>")
        try:
            with _open_archive(stream, label) as archive:
                return _read_model(archive, label)
        except InputError:
            raise
        except MemoryError as error:
            raise InputError(label, None, str(error) or "memory cannot hold this model") from None
        except Exception as error:
            # Any value may stand anywhere in a damaged document, so any error may follow.
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            message = f"this model file is damaged: {cause[:300] or 'it ends too soon'}"
            raise InputError(label, None, message) from error


def _opened(path: File, opener: Any, mode: str) -> Any:
    if isinstance(path, str | os.PathLike):
        return opener(path, mode)
    if isinstance(path, io.TextIOBase) or not hasattr(path, "read" if mode == "rb" else "write"):
        raise TypeError(f"path must be a path or a binary file, not {type(path).__name__}.")
    return contextlib.nullcontext(path)


def _member(name: str) -> zipfile.ZipInfo:
    """With no date, so that equal models give equal files."""
    member = zipfile.ZipInfo(name)
    member.create_system, member.external_attr = 3, 0o644 << 16
    return member


def _open_archive(stream: Any, label: object) -> zipfile.ZipFile:
    start = stream.read(_NAME_OFFSET + len(_DOCUMENT))
    try:
        archive = zipfile.ZipFile(stream)
    except zipfile.BadZipFile:
        if start[_NAME_OFFSET:] == _DOCUMENT.encode():
            raise InputError(label, None, "this model file is cut short or damaged") from None
        archive = None
    if archive is None or _DOCUMENT not in archive.namelist():
        kind = "is empty" if not start else "looks like a pickle" if start[0] == 0x80 else ""
        raise InputError(label, None, f"this is not a vbcore model{kind and '; it '}{kind}")
    # With nothing compressed and no overlap, a small file cannot ask for much memory.
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("its members are compressed, which save never does")
    declared = sum(max(member.file_size, member.compress_size) for member in members)
    if declared > stream.seek(0, os.SEEK_END):
        raise ValueError(f"it declares {declared:,} bytes, which is more than it holds")
    check_memory(declared, "this model")
    return archive


def _read_model(archive: zipfile.ZipFile, label: object) -> Any:
    document = json.loads(archive.read(_DOCUMENT))
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(label, None, "this is not a vbcore model")
    version = document["version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"its version is {version!r}")
    if version > VERSION:
        raise InputError(
            label,
            None,
            f"this model has format version {version}, and vbcore {vbcore.__version__} reads up "
            f"to version {VERSION}; upgrade vbcore",
        )
    if (name := document["estimator"]) not in ESTIMATORS:
        raise ValueError(f"{quoted(str(name))} is not one of vbcore's estimators")
    decoder = Decoder(lambda member: _read_array(archive, member))
    model = public_class(name)(**decoder.fields(document["parameters"]))
    attributes = decoder.fields(document["attributes"])
    for attribute in attributes:
        if attribute in document["parameters"] or callable(getattr(type(model), attribute, None)):
            raise ValueError(f"{quoted(attribute)} is not a fitted attribute")
    vars(model).update(attributes)
    check_contents(model)
    return model


def _read_array(archive: zipfile.ZipFile, member: str) -> NDArray[Any]:
    try:
        size = archive.getinfo(member).file_size
    except KeyError:
        raise KeyError(member) from None
    with archive.open(member) as stream:
        if npy.read_magic(stream) != (1, 0):
            raise ValueError(f"{member} is not in version 1.0 of NumPy's format")
        shape, is_fortran, dtype = npy.read_array_header_1_0(stream)
        held = size - stream.tell()
        if math.prod(shape) * checked_dtype(dtype.str).itemsize != held or is_fortran:
            raise ValueError(f"{member} declares shape {shape}, but holds {held:,} bytes")
        array = np.empty(shape, dtype)
        raw = array.reshape(-1).view(np.uint8)
        for start in range(0, held, 2**18):
            raw[start : start + 2**18] = np.frombuffer(stream.read(2**18), np.uint8)
    return array.astype(dtype.newbyteorder("="), copy=False)
