"""Saved models of format version 1, which must go on predicting exactly what they did.

They keep their own rule for which spellings are one category, and their own rule for the type of their classes.
"""

import re
from decimal import Context, Decimal
from typing import Any

import numpy as np

from ..files.cells import MISSING, PLAIN_NUMBER, ZEROS_AFTER_DATE, folded

# Spellings that a number can stand for without loss. Later versions use them too.
INTEGER_CLASS = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})([.,]0+)?")
FLOAT_CLASS = re.compile(r"-?(0|[1-9][0-9]{0,6})(\.0|\.[0-9]{0,7}[1-9])?")


def category_key(text: str, decimal: str | None) -> str | None:
    """The same for all spellings that version 1 took for one category, and None for a missing cell."""
    key = folded(text)
    if key in MISSING:
        return None
    digits = key.replace(",", ".") if decimal == "," else key
    if PLAIN_NUMBER.fullmatch(digits) and not re.match("0[0-9]", digits):
        return f"{Decimal(digits).normalize(Context(prec=len(digits))):zf}"
    return ZEROS_AFTER_DATE.sub("", key).removesuffix(".") or key


def typed_classes(keys: list[str], names: list[str]) -> np.ndarray:
    if all(map(INTEGER_CLASS.fullmatch, names)):
        return np.array([int(re.split("[.,]", name)[0]) for name in names], np.int64)
    if all(map(FLOAT_CLASS.fullmatch, names)):
        return np.array(list(map(float, names)))
    return np.array([False, True]) if keys == ["false", "true"] else np.array(names, object)


def upgraded(parts: dict[str, Any], coordinates: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """A version 1 file's JSON parts and rows, as version 2 holds them."""
    schema = parts["schema"] | {"features": [_feature(*feature) for feature in parts["schema"]["features"]]}
    target = dict(parts["target"])
    classes = target.pop("classes")
    target["levels"] = _levels([*classes], [*classes.values()]) if classes else None
    codes = parts["cleaning"]["codes"]
    cleaning = parts["cleaning"] | {"weight": [1.0] * len(codes), "quantiles": [None] * len(codes)}
    return parts | {"schema": schema, "target": target, "cleaning": cleaning}, _with_codes(coordinates, codes)


def _feature(name: str, keys: list[str] | None) -> dict[str, Any]:
    if keys is None:
        return {"name": name, "role": "numbers"}
    return {"name": name, "role": "categories", "levels": _levels(keys, keys)}


def _levels(keys: list[str], names: list[str]) -> dict[str, Any]:
    return {"keys": keys, "names": names, "matching": "version 1"}


def _with_codes(coordinates: np.ndarray, codes: list[list[int] | None]) -> np.ndarray:
    """Version 1 stored the numbers and then one-hot columns. This has one column for each feature."""
    numeric = np.array([each is None for each in codes])
    start = numeric.sum()
    rows = np.empty((len(coordinates), len(codes)))
    rows[:, numeric] = coordinates[:, :start]
    for place, each in enumerate(codes):
        if each is not None:
            rows[:, place] = np.take(each, coordinates[:, start : start + len(each)].argmax(axis=1))
            start += len(each)
    return rows
