"""The small data sets that come with scikit-learn, which need no download."""

from expunge.data.pictures import Pictures
from expunge.data.tables import Table, picture_table
from expunge.errors import InputError, Reason
from expunge.features.cells import text_of
from expunge.features.images import WHITE

BUNDLED = ("breast-cancer", "diabetes", "digit-images", "digits", "iris", "wine")


def bundled_table(name: str) -> Table:
    """One of `BUNDLED`, with a subject a row. The label of diabetes is a number."""
    if name not in BUNDLED:
        raise InputError(f"no bundled data is called {name!r}; choose {', '.join(BUNDLED)}", Reason.NOT_FOUND)
    from sklearn import datasets

    if name == "digit-images":
        bunch = datasets.load_digits()
        pixels = (bunch.images * (WHITE / bunch.images.max())).round().astype("uint8")
        return picture_table(name, Pictures(pixels, [str(digit) for digit in bunch.target]))
    if name == "diabetes":
        bunch = datasets.load_diabetes(scaled=False)
        labels = [text_of(value) for value in bunch.target.tolist()]
    else:
        bunch = getattr(datasets, f"load_{name.replace('-', '_')}")()
        labels = [str(bunch.target_names[index]) for index in bunch.target]
    columns = [str(column) for column in bunch.feature_names]
    records = [{c: text_of(v) for c, v in zip(columns, row, strict=True)} for row in bunch.data.tolist()]
    lines = list(range(1, len(records) + 1))
    return Table(name, columns, records, labels, [str(line) for line in lines], lines)
