"""The values that the tests of series share, and ways to write and check them."""

import io
from datetime import date, timedelta

import numpy as np
import openpyxl

from attnlake.ingest.inputs.sample import quantize

V = [12.5, 14.25, 11.0, 17.75, 13.5, 16.0, 10.25, 15.5]
W = [value + 20 for value in V[::-1]]
DAYS = [date(2023, 11, 20) + timedelta(9 * step) for step in range(8)]
MIXED = [3, 0, 7, 1, 6, 2, 5, 4]
SHORT = W[:5]


def lines(*columns, mark=","):
    return "".join(mark.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def joined(values, mark=","):
    return mark.join(map(str, values))


def assert_holds(samples, *expected):
    found = [(sample.data.ravel().tolist(), sample.scale) for sample in samples]
    assert found == [
        (quantize(np.array(values, float), min(values), max(values)).tolist(), ([min(values)], [max(values)]))
        for values in expected
    ]


def fields(sample):
    return {field.field: field.value for field in sample.fields}


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return saved(book.save)
