"""NumPy files, as a table or as images. Pickled arrays are never loaded."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from expunge.data.grids import Grid, check_size, typed_text
from expunge.data.options import ReadOptions
from expunge.data.pictures import Pictures, grey_pixels
from expunge.errors import InputError

Array = NDArray[Any]


def read_numpy(path: Path, label: str | None, subject: str | None, options: ReadOptions) -> Grid | Pictures:
    """`label` and `subject` name arrays of an .npz file, files beside an .npy file, or columns."""
    with _arrays(path) as (names, load):
        others = {name: load(name) for name in (label, subject) if name is not None and name in names}
        data = load(
            path.stem if path.suffix.lower() == ".npy" else _choose(names, load, others, options.array)
        )
    if not data.ndim or not data.size or (data.ndim == 1) != bool(data.dtype.names):
        raise InputError("the records must be a table with two axes, or images with three or four")
    check_size(rows=len(data))
    for name, array in others.items():
        if array.shape not in ((len(data),), (len(data), 1)):
            raise InputError(
                f"{name!r} has shape {array.shape}, but needs one value for each of {len(data):,} records"
            )
    extra = {name: _texts(array.reshape(-1)) for name, array in others.items()}
    for name in filter(None, (label, subject)):
        if name not in extra and not (data.dtype.names or (data.ndim == 2 and options.columns)):
            raise InputError(f"there is no array {name!r}; choose from {', '.join(map(repr, names))}")
    if data.ndim > 2:
        return Pictures(grey_pixels(data), extra.get(label or ""), extra.get(subject or ""))
    check_size(columns=len(data.dtype.names or data.T))
    header = list(options.columns or data.dtype.names or (f"x{i}" for i in range(data.shape[1])))
    columns = [_texts(c) for c in ([data[name] for name in data.dtype.names] if data.dtype.names else data.T)]
    if len(header) != len(columns):
        raise InputError(f"it has {len(columns)} columns, but the option columns names {len(header)}")
    rows = map(list, zip(*columns, *extra.values(), strict=True))
    return Grid(list(enumerate(rows, 1)), header=[*header, *extra])


@contextmanager
def _arrays(path: Path) -> Iterator[tuple[list[str], Callable[[str], Array]]]:
    """The names of the arrays on offer, and the way to load one."""
    try:
        if path.suffix.lower() == ".npy":
            files = {file.stem: file for file in sorted(path.parent.glob("*.npy"))} | {path.stem: path}
            yield list(files), lambda name: np.lib.format.open_memmap(files[name], mode="r")
        else:
            with zipfile.ZipFile(path) as archive:
                check_size(size=sum(item.file_size for item in archive.infolist()))
                names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
                yield (
                    names,
                    lambda name: np.lib.format.read_array(archive.open(f"{name}.npy"), allow_pickle=False),
                )
    except InputError:
        raise
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            "it is damaged, or holds Python objects, which are never loaded; save arrays of numbers or text"
        ) from None


def _choose(
    names: list[str], load: Callable[[str], Array], others: dict[str, Array], wanted: str | None
) -> str:
    found = [name for name in names if name not in others]
    if wanted is not None:
        found = [name for name in found if name == wanted]
    elif len(found) > 1:
        found = [name for name in found if (array := load(name)).ndim > 1 or array.dtype.names]
    if len(found) != 1:
        choices = ", ".join(map(repr, found or names))
        raise InputError(f"set the option array to the one that holds the records: {choices}")
    return found[0]


def _texts(array: Array) -> list[str]:
    if array.ndim != 1:
        raise InputError("a cell must be one value, not an array")
    if array.dtype.kind == "f" and array.itemsize < 8:
        # By way of text, 0.1 stays 0.1 and does not become 0.10000000149.
        array = array.astype(str).astype(np.float64)
    return [typed_text(value) for value in array.tolist()]
