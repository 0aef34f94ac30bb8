"""The values that a model holds, as JSON and numbered arrays, and back."""

import dataclasses
import datetime
import decimal
import functools
import math
import re
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

import vbcore
from vbcore._validation import check_memory, checked_csr
from vbcore.io.errors import quoted

#: The dataclasses that a file may name, by their public names under ``vbcore``.
CLASSES = (
    "families.Bernoulli",
    "families.Beta",
    "families.Binomial",
    "families.Categorical",
    "families.Dirichlet",
    "families.Exponential",
    "families.Gamma",
    "families.Gaussian",
    "families.Multinomial",
    "families.Normal",
    "families.NormalGamma",
    "families.NormalWishart",
    "families.Poisson",
    "io.Tokenizer",
)
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
#: Values that are written as one string: their class, how to write them, and how to read them.
_WORDED: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, str, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
}
_FLOATS = (float, np.float32, np.float64)
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_PORTABLE_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f[248]|[SU][1-9]\d{0,8}|[Mm]8(\[\w+\])?)")
_ADVICE = {
    "operator": "Give the operator as a matrix, or save after set_params(operator=None).",
    "family": "A model with a family of your own can be pickled.",
    "groups_": "Fit with labels that are text, numbers, dates or tuples of those.",
}


def public_class(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), vbcore)


def checked_dtype(code: str) -> np.dtype[Any]:
    if not _PORTABLE_DTYPE.fullmatch(code):
        raise ValueError(f"{quoted(code)} is not a type of array that a model holds")
    return np.dtype(code)


class Encoder:
    """Turns values into JSON, and gathers their arrays under the names that it gives them."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.arrays: dict[str, NDArray[Any]] = {}

    def fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        encoded = {}
        for name, value in values.items():
            try:
                encoded[name] = self._encode(value)
            except TypeError as error:
                advice = _ADVICE.get(name, "")
                message = f"{self.owner}.{name} cannot be saved: it holds {error}. {advice}"
                raise TypeError(message.strip()) from None
        return encoded

    def _encode(self, value: Any) -> Any:
        kind: Any = type(value)
        if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self._encode(item) for item in value]
        tag, content = self._tagged(value)
        return {"type": tag, **content}

    def _tagged(self, value: Any) -> tuple[str, dict[str, Any]]:
        encode = self._encode
        if isinstance(value, np.generic):
            item = value.astype(np.int64) if value.dtype.kind in "Mm" else value
            return "scalar", {"dtype": _code(value.dtype), "value": encode(item.item())}
        if isinstance(value, Mapping):
            return "dict", {"items": [[encode(k), encode(v)] for k, v in value.items()]}
        for tag, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                items = [encode(item) for item in value]
                return tag, {"items": items if kind is tuple else sorted(items, key=str)}
        if isinstance(value, range):
            return "range", {"items": [value.start, value.stop, value.step]}
        if isinstance(value, datetime.timedelta):
            parts = [value.days, value.seconds, value.microseconds]
            _check_same_label(value, datetime.timedelta(*parts))
            return "timedelta", {"items": parts}
        for tag, (kind, write, read) in _WORDED.items():
            if isinstance(value, kind):
                if tag == "datetime":
                    _check_same_label(value, read(write(value)))
                return tag, {"value": write(value)}
        if isinstance(value, np.dtype) or (isinstance(value, type) and value in _FLOATS):
            return "dtype", {"value": _code(np.dtype(value))}
        if sparse.issparse(value):
            matrix = checked_csr(value, "a saved matrix")
            arrays = {name: encode(getattr(matrix, name)) for name in ("data", "indices", "indptr")}
            return "sparse", {"shape": list(map(int, matrix.shape)), **arrays}
        if hasattr(value, "__array__") and not np.ma.is_masked(value):
            return self._array(np.asarray(value))
        if isinstance(value, np.random.RandomState):
            return "random_state", {"state": encode(_known(value.get_state(legacy=False)))}
        if isinstance(value, np.random.Generator):
            bits: Any = value.bit_generator
            seed = getattr(bits.seed_seq, "state", None)
            return "generator", {"state": encode(_known(bits.state)), "seed": encode(seed)}
        for name in CLASSES:
            if name.endswith(f".{type(value).__name__}") and type(value) is public_class(name):
                fields = {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
                return "object", {"class": name, "fields": fields}
        raise TypeError(f"an object of class {type(value).__name__}")

    def _array(self, array: NDArray[Any]) -> tuple[str, dict[str, Any]]:
        shape = list(array.shape)
        if array.dtype.kind == "U":
            # Unpadded, since one long word would otherwise set the size of every word.
            return "strings", {"shape": shape, "items": array.ravel().tolist()}
        if array.dtype.kind in "OT":
            return "objects", {"shape": shape, "items": self._encode(array.ravel().tolist())}
        # The order in memory decides the order of sums, and so the last bit of a result.
        axes = list(range(array.ndim))
        if not array.flags.c_contiguous:
            axes.sort(key=lambda axis: -abs(array.strides[axis]))
        member = f"{len(self.arrays)}.npy"
        self.arrays[member] = np.asarray(array.transpose(axes), _code(array.dtype), order="C")
        return "array", {"file": member, "axes": np.argsort(axes).tolist()}


def _code(dtype: np.dtype[Any]) -> str:
    code = "<U1" if dtype.str == "<U0" else dtype.newbyteorder("<").str
    if not _PORTABLE_DTYPE.fullmatch(code):
        raise TypeError(f"values of type {dtype}")
    return code


def _check_same_label(value: Any, restored: Any) -> None:
    """Nanoseconds, or an hour that a change of clocks repeats, would come back as another label."""
    if restored not in {value}:
        raise TypeError(f"{value!r}, which a file cannot hold exactly")


def _known(state: Any) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise TypeError(f"a generator of kind {state['bit_generator']!r}, which is not NumPy's")
    return state


class Decoder:
    """The inverse of `Encoder`. It raises, in any way, on what that could not have written."""

    def __init__(self, read_array: Callable[[str], NDArray[Any]]) -> None:
        self._read_array = read_array
        self._members_read: set[str] = set()
        self._text_bytes = 0

    def fields(self, nodes: dict[str, Any]) -> dict[str, Any]:
        values = {}
        for name, node in nodes.items():
            try:
                values[name] = self._decode(node)
            except KeyError as error:
                raise ValueError(f"{name} lacks {error}") from None
            except (TypeError, ValueError, ArithmeticError) as error:
                raise ValueError(f"in {name}, {error}") from None
        return values

    def _decode(self, node: Any) -> Any:
        decode = self._decode
        if isinstance(node, list):
            return [decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match tag := node["type"]:
            case "array":
                if (member := node["file"]) in self._members_read:
                    raise ValueError(f"{member} is used twice")
                self._members_read.add(member)
                return self._read_array(member).transpose(node["axes"])
            case "strings":
                items = list(map(str.__str__, node["items"]))
                self._text_bytes += 4 * len(items) * max(map(len, items), default=0)
                check_memory(self._text_bytes, "this model's text")
                return np.array(items, dtype=str).reshape(node["shape"])
            case "objects":
                return np.fromiter(map(decode, node["items"]), object).reshape(node["shape"])
            case "scalar":
                dtype = checked_dtype(node["dtype"])
                # The text itself sets a string's size.
                return np.array(
                    [decode(node["value"])], dtype.kind if dtype.kind in "SU" else dtype
                )[0]
            case "sparse":
                data, indices, indptr = (decode(node[k]) for k in ("data", "indices", "indptr"))
                matrix = sparse.csr_array((data, indices, indptr), shape=tuple(node["shape"]))
                return checked_csr(matrix, "the matrix")
            case "dict":
                return {decode(key): decode(value) for key, value in node["items"]}
            case "range":
                return range(*node["items"])
            case "timedelta":
                return datetime.timedelta(*node["items"])
            case "dtype":
                return checked_dtype(node["value"])
            case "random_state":
                state = decode(node["state"])
                legacy = np.random.RandomState(_bit_generator(state, None))
                legacy.set_state(state)
                return legacy
            case "generator":
                bits = _bit_generator(decode(node["state"]), decode(node["seed"]))
                return np.random.Generator(bits)
            case "object":
                if node["class"] not in CLASSES:
                    raise ValueError(f"{quoted(str(node['class']))} is not a class of vbcore's")
                return public_class(node["class"])(**self.fields(node["fields"]))
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(decode, node["items"]))
        if tag in _WORDED:
            return _WORDED[tag][2](str.__str__(node["value"]))
        raise ValueError(f"{quoted(str(tag))} is not a type of value")


def _bit_generator(state: dict[str, Any], seed: dict[str, Any] | None) -> Any:
    # NumPy trusts these positions, and reads its buffers at them.
    positions = (state["state"].get("pos", 0), 624), (state.get("buffer_pos", 0), 4)
    if not all(0 <= at <= end for at, end in positions) or (seed or {}).get("pool_size", 4) > 1024:
        raise ValueError("the state of the random numbers is not valid")
    kind = getattr(np.random, _known(state)["bit_generator"])
    bits = kind(np.random.SeedSequence(**(seed or {"entropy": 0})))
    bits.state = state
    return bits
