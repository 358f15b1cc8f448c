"""A fitted estimator as bytes, with no pickle: a skops archive that is the same wherever it is written.

skops names each object by its address in memory, and writes arrays with whatever lies in their padding. Both
are taken out here, so that two equal fits have equal bytes, which `skops.io.loads` still reads.
"""

import hashlib
import io
import json
import sys
from collections.abc import Collection
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
import skops.io

from expunge.errors import InputError

_SCHEMA = "schema.json"
# What fitted estimators hold beside their own packages' classes and what skops trusts by itself.
_PLAIN = frozenset(
    {
        "collections.OrderedDict",
        "collections.defaultdict",
        "functools.partial",
        "numpy.dtype",
        "numpy.ma.MaskedArray",
        "sklearn.utils.validation.check_array",
    }
)
# The functions by which a search or a selection scores.
_METRICS = "sklearn.metrics."


def to_bytes(estimator: object) -> bytes:
    """The canonical archive."""
    files: dict[str, bytes] = {}
    with ZipFile(io.BytesIO(skops.io.dumps(estimator))) as written:

        def canonical(node: dict[str, Any]) -> dict[str, Any]:
            if "__loader__" in node:
                node.pop("__id__", None)
                if name := node.get("file"):
                    data = (
                        _without_padding(written.read(name)) if name.endswith(".npy") else written.read(name)
                    )
                    node["file"] = f"{hashlib.sha256(data).hexdigest()[:32]}.{name.rpartition('.')[2]}"
                    files[node["file"]] = data
                if node["__loader__"] == "SetNode":
                    node["content"].sort(key=json.dumps)
            return node

        schema = json.loads(written.read(_SCHEMA), object_hook=canonical)
    files[_SCHEMA] = json.dumps(schema, separators=(",", ":")).encode()
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in sorted(files.items()):
            archive.writestr(ZipInfo(name), data)
    return buffer.getvalue()


def names_in(unfitted: object) -> frozenset[str]:
    """The classes and functions that an estimator is built of, beyond those that skops trusts."""
    return frozenset(skops.io.get_untrusted_types(data=skops.io.dumps(unfitted)))


def from_bytes(data: bytes, own: Collection[str]) -> Any:
    """The estimator in an archive, given the `names_in` the one that an allowed import path makes.

    It may hold those, and classes of their packages and of scikit-learn from modules that are loaded already.
    For anything else this raises `InputError`, before any object is made.
    """
    packages = {"sklearn", *(name.partition(".")[0] for name in own)} - {"builtins", "functools", "numpy"}
    for name in (names := skops.io.get_untrusted_types(data=data)):
        module, _, attribute = name.rpartition(".")
        found = getattr(sys.modules.get(module), attribute, None)
        is_class = isinstance(found, type) and found.__module__.partition(".")[0] in packages
        is_metric = name.startswith(_METRICS) and getattr(found, "__module__", "").startswith(_METRICS)
        if not (name in own or name in _PLAIN or is_class or is_metric):
            raise InputError(f"it holds a {name[:120]}, which is no part of the allowed estimator's packages")
    return skops.io.loads(data, trusted=names)


def _without_padding(data: bytes) -> bytes:
    array = np.load(io.BytesIO(data), allow_pickle=False)
    if not array.dtype.names:
        return data
    clean = np.zeros(array.shape, array.dtype)
    for field in array.dtype.names:
        clean[field] = array[field]
    np.save(buffer := io.BytesIO(), clean, allow_pickle=False)
    return buffer.getvalue()
