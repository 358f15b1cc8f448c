import gzip
import struct

import numpy as np
import pytest
from PIL import Image

from expunge.data.tables import ReadOptions, read_table
from expunge.errors import InputError
from expunge.features.images import cell_of

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 4, 6), dtype=np.uint8)
RECORDS = [{"image": cell_of(image)} for image in IMAGES]
IDX = struct.pack(">4I", 0x803, *IMAGES.shape) + IMAGES.tobytes()


def test_idx_labels_are_found_beside_the_images(tmp_path):
    path = tmp_path / "a-images-idx3-ubyte.gz"
    path.write_bytes(gzip.compress(IDX))
    assert read_table(path, label=None).labels == [""] * 3
    with pytest.raises(InputError, match="beside it, in a-labels-idx1-ubyte"):
        read_table(path, label="label")
    (tmp_path / "a-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 3) + bytes([7, 0, 7]))
    table = read_table(path, label="label")
    assert (table.records, table.labels, table.subjects) == (RECORDS, ["7", "0", "7"], ["1", "2", "3"])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (IDX[:-1], "cut short"),
        (IDX[:9], "cut short"),
        (b"text", "not an IDX"),
        (struct.pack(">4I", 0x803, 9, 10**6, 10**6), "limit"),
    ],
)
def test_a_damaged_idx_file(tmp_path, data, cause):
    (tmp_path / "x.idx").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / "x.idx", label=None)


@pytest.mark.parametrize(
    "array", [IMAGES, IMAGES / 255, IMAGES.astype(int), IMAGES[:, None], np.stack([IMAGES] * 3, axis=-1)]
)
def test_numpy_images(tmp_path, array):
    np.savez(tmp_path / "a.npz", x=array, y=[1.0, 0.0, 1.0], who=["007", "7", "7"])
    table = read_table(tmp_path / "a.npz", label="y", subject="who")
    assert (table.records, table.labels, table.subjects) == (RECORDS, ["1", "0", "1"], ["007", "7", "7"])


def test_a_numpy_table_with_its_labels_beside_it_or_in_it(tmp_path):
    np.save(tmp_path / "x.npy", np.array([[0.1, np.nan], [2, 3]], dtype=np.float32))
    np.save(tmp_path / "y.npy", ["a", "b"])
    table = read_table(tmp_path / "x.npy", label="y")
    assert (table.records, table.labels) == ([{"x0": "0.1", "x1": ""}, {"x0": "2", "x1": "3"}], ["a", "b"])
    assert read_table(tmp_path / "x.npy", label="c", options=ReadOptions(columns=["c", "d"])).labels == [
        "0.1",
        "2",
    ]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": IMAGES, "y": np.array([{}, {}, {}])}, "never loaded"),
        ({"x": IMAGES, "z": IMAGES, "y": [0, 1, 0]}, "option array"),
        ({"x": IMAGES, "y": [0, 1]}, "one value for each of 3"),
        ({"x": IMAGES, "y": [0, np.nan, 1]}, "row 2.*label is missing"),
        ({"x": IMAGES, "labels": [0, 1, 0]}, "no array 'y'"),
        ({"x": IMAGES - 0.5e3, "y": [0, 1, 0]}, "pixels must run"),
    ],
)
def test_a_bad_archive(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / "a.npz", label="y")


def test_images_of_another_shape_with_as_many_pixels_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", IMAGES)
    np.save(tmp_path / "b.npy", IMAGES.reshape(3, 6, 4))
    schema = read_table(tmp_path / "a.npy", label=None).draft().schema
    with pytest.raises(InputError, match="its images are 6 × 4"):
        read_table(tmp_path / "b.npy", label=None).encode(schema)


def test_one_folder_a_person(tmp_path):
    saved = {
        "p2/1.png": IMAGES[0].astype(np.uint16) * 257,
        "p2/2.BMP": np.stack([IMAGES[1]] * 3, -1),
        "p10/1.pgm": IMAGES[2],
    }
    for name, pixels in saved.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name)
    (tmp_path / "README").write_text("about")
    (tmp_path / "p2/._1.png").write_text("left by macOS")
    table = read_table(tmp_path, label="person")
    assert table.records == RECORDS
    assert table.labels == table.subjects == ["p2", "p2", "p10"]
    assert read_table(tmp_path / "p10/1.pgm", label=None).records == RECORDS[2:]
    Image.new("L", (5, 5)).save(tmp_path / "p10/2.png")
    with pytest.raises(InputError, match=r"p10/2.png is 5 × 5, but p2/1.png is 4 × 6"):
        read_table(tmp_path, label="person")
    (tmp_path / "p10/2.png").write_text("not a picture")
    with pytest.raises(InputError, match=r"p10/2.png: it is not a readable image"):
        read_table(tmp_path, label="person")
