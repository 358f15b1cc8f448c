"""Images, from IDX files, NumPy arrays, image files and one folder a person."""

import gzip
import math
import re
import struct
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from expunge.data.grids import check_size
from expunge.errors import InputError
from expunge.features.images import WHITE, Pixels

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
IDX_NAME = re.compile(r"[-._](idx\d?|ubyte)(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Pictures:
    """Grey images of one size, with a label and a subject each where the source has them."""

    pixels: Pixels
    labels: list[str] | None = None
    subjects: list[str] | None = None


def read_idx(path: Path, labelled: bool) -> Pictures:
    pixels = _idx_array(path)
    if pixels.ndim != 3:
        raise InputError("it holds no images; give the file of images, and its labels are found beside it")
    if not labelled:
        return Pictures(pixels)
    name = path.name.removesuffix(".gz").replace("images", "labels").replace("idx3", "idx1")
    beside = [
        path.with_name(n) for n in (name, f"{name}.gz") if n != path.name and path.with_name(n).exists()
    ]
    if not beside:
        raise InputError(f"its labels must be beside it, in {name} or {name}.gz")
    try:
        labels = _idx_array(beside[0])
    except InputError as error:
        raise InputError(f"its labels, {beside[0].name}: {error}", error.reason) from None
    if labels.shape != (len(pixels),):
        raise InputError(f"it has {len(pixels):,} images, but {beside[0].name} has {labels.size:,} labels")
    return Pictures(pixels, [str(label) for label in labels.tolist()])


def _idx_array(path: Path) -> Pixels:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic = file.read(4)
            if magic[:3] != b"\0\0\x08" or magic[3:] not in (b"\1", b"\3"):
                raise InputError("it is not an IDX file of images or labels in unsigned bytes")
            shape = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))
            check_size(rows=shape[0], size=math.prod(shape))
            data = file.read(math.prod(shape) + 1)
    except (EOFError, gzip.BadGzipFile, struct.error, zlib.error):
        raise InputError("it is damaged or cut short") from None
    if len(data) != math.prod(shape):
        raise InputError("it is damaged or cut short: its length is not what its header says")
    return np.frombuffer(data, dtype=np.uint8).reshape(shape)


def read_folder(path: Path, labelled: bool) -> Pictures:
    """A folder's name is the subject and the label of every image under it."""
    files = [
        file.relative_to(path)
        for entry in path.iterdir()
        for file in (entry.rglob("*") if entry.is_dir() else [entry])
        if file.suffix.lower() in IMAGE_SUFFIXES and not file.is_dir()
    ]
    files = sorted((f for f in files if not any(part.startswith(".") for part in f.parts)), key=_natural)
    if not files:
        raise InputError(f"the folder holds no images ({', '.join(IMAGE_SUFFIXES)})")
    if labelled and (loose := [file for file in files if len(file.parts) == 1]):
        raise InputError(f"{loose[0]} belongs to nobody; put each person's images in a folder of their own")
    images: list[Pixels] = []
    for file in files:
        try:
            images.append(read_image(path / file))
        except InputError as error:
            raise InputError(f"{file}: {error}", error.reason) from None
        check_size(rows=len(files), size=len(files) * images[0].size)
        if images[-1].shape != images[0].shape:
            sizes = ["{} × {}".format(*image.shape) for image in (images[-1], images[0])]
            raise InputError(f"{file} is {sizes[0]}, but {files[0]} is {sizes[1]}; make them one size")
    names = [file.parts[0] for file in files]
    return Pictures(np.stack(images), names if labelled else None, names)


def _natural(file: Path) -> list[list[tuple[str, int]]]:
    """An order in which s2 comes before s10."""
    return [
        [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", part)] + [(part, 0)]
        for part in file.parts
    ]


def read_image(path: Path) -> Pixels:
    """One image file, upright and grey, with anything transparent shown on white."""
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(path, formats=_FORMATS) as opened,
        ):
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):
                return np.asarray(np.rint(np.asarray(image).clip(0, 65535) / 257), dtype=np.uint8)
            if image.mode == "F":
                return grey_pixels(np.asarray(image)[None]).squeeze(0)
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return np.asarray(image.convert("L"))
    except (
        OSError,
        SyntaxError,
        ValueError,
        Image.DecompressionBombError,
        Image.DecompressionBombWarning,
    ) as error:
        raise InputError(f"it is not a readable image ({error})") from None


def grey_pixels(array: NDArray[Any]) -> Pixels:
    """Images with one or three channels, first or last, from 0 to 255 or as fractions from 0 to 1."""
    if array.ndim == 4 and array.shape[-1] not in (1, 3):
        array = np.moveaxis(array, 1, -1)
    if array.dtype.kind not in "buif" or not array.size or array.shape[3:] not in ((), (1,), (3,)):
        raise InputError(
            "images must be numbers, of shape (images, height, width), with 1 or 3 channels if any"
        )
    if not 0 <= array.min() <= array.max() <= WHITE:
        raise InputError(f"pixels must run from 0 to 1 or to 255, not from {array.min()} to {array.max()}")
    if array.dtype.kind in "bf" and array.max() <= 1:
        array = array * float(WHITE)
    if array.ndim == 4:
        array = array[..., 0] if array.shape[3] == 1 else array @ np.array([299, 587, 114]) / 1000
    return np.asarray(np.rint(array) if array.dtype.kind == "f" else array, dtype=np.uint8)
