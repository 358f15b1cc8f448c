"""The small data sets that come with scikit-learn, which need no download."""

import csv
from importlib.metadata import distribution

from expunge.data.pictures import Pictures
from expunge.data.tables import Table, picture_table
from expunge.errors import InputError, Reason
from expunge.features.cells import text_of
from expunge.features.images import WHITE

BUNDLED = ("breast-cancer", "diabetes", "digit-images", "digits", "iris", "wine")

_OF_NUCLEI = (
    "radius,texture,perimeter,area,smoothness,compactness,concavity,concave points,symmetry,fractal dimension"
)
_OF_WINE = (
    "alcohol malic_acid ash alcalinity_of_ash magnesium total_phenols flavanoids nonflavanoid_phenols "
    "proanthocyanins color_intensity hue od280/od315_of_diluted_wines proline"
)
# Importing scikit-learn would be a fifth of the demo's time, so these are read from its files, which do not
# name the columns.
_FILES = {
    "breast-cancer": (
        "breast_cancer.csv",
        [form.format(name) for form in ("mean {}", "{} error", "worst {}") for name in _OF_NUCLEI.split(",")],
    ),
    "iris": (
        "iris.csv",
        [f"{part} {size} (cm)" for part in ("sepal", "petal") for size in ("length", "width")],
    ),
    "wine": ("wine_data.csv", _OF_WINE.split()),
}


def bundled_table(name: str) -> Table:
    """One of `BUNDLED`, with a subject a row. The label of diabetes is a number."""
    if name not in BUNDLED:
        raise InputError(f"no bundled data is called {name!r}; choose {', '.join(BUNDLED)}", Reason.NOT_FOUND)
    if name in _FILES:
        file, columns = _FILES[name]
        text = distribution("scikit-learn").locate_file(f"sklearn/datasets/data/{file}").read_text()
        (_, _, *classes), *rows = csv.reader(text.splitlines())
        values = [list(map(float, row[:-1])) for row in rows]
        return _table(name, list(columns), values, [classes[int(row[-1])] for row in rows])
    from sklearn import datasets

    if name == "digit-images":
        bunch = datasets.load_digits()
        pixels = (bunch.images * (WHITE / bunch.images.max())).round().astype("uint8")
        return picture_table(name, Pictures(pixels, [str(digit) for digit in bunch.target]))
    if name == "diabetes":
        bunch = datasets.load_diabetes(scaled=False)
        labels = [text_of(value) for value in bunch.target.tolist()]
    else:
        bunch = datasets.load_digits()
        labels = [str(bunch.target_names[index]) for index in bunch.target]
    return _table(name, [str(column) for column in bunch.feature_names], bunch.data.tolist(), labels)


def _table(name: str, columns: list[str], rows: list[list[float]], labels: list[str]) -> Table:
    records = [{c: text_of(v) for c, v in zip(columns, row, strict=True)} for row in rows]
    lines = list(range(1, len(records) + 1))
    return Table(name, columns, records, labels, [str(line) for line in lines], lines)
