"""Tables of points."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lungfusion.datasets.case import FINDING, no_findings
from lungfusion.datasets.labels.roles import named_type
from lungfusion.errors import InputError
from lungfusion.scans.lesion import LESION_TYPES, LesionType
from lungfusion.tables import POINT, read_table

CLASS_SYNONYMS = ("label", "target", "nodule", "is_nodule")
PATIENT_TITLES = ("patient_id", "patient id", "patientid")
MARK = {**dict.fromkeys(FINDING, float), "class": int, "type": int}
"""`diameter_mm` is NaN where it is not known, and `type` is a place in `LESION_TYPES` or -1."""
DEFAULTS = {"class": 1, "diameter_mm": np.nan, "type": ""}


def type_number(kind: LesionType | None) -> int:
    return LESION_TYPES.index(kind) if kind else -1


def no_marks() -> pd.DataFrame:
    return pd.DataFrame(columns=["seriesuid", *MARK]).astype(MARK)


def read_marks(path: Path) -> pd.DataFrame:
    """`labels.csv`, or a `findings.csv`, whose `finding` is NaN in the rows that a reader has added."""
    if not path.is_file():
        return no_marks()
    sparse = ["diameter_mm", "type", "finding", *CLASS_SYNONYMS]
    table = read_with_patients(path, POINT, optional=["class", *sparse], may_be_blank=sparse)
    is_unclear = "diameter_mm" not in table or table.columns.isin(CLASS_SYNONYMS).any()
    if len(table) and "class" not in table and is_unclear:
        raise InputError(f"{path}: does not say which rows are nodules; add a column `class` of 1 or 0")
    if "finding" in table:
        table["finding"] = pd.to_numeric(table.finding.str.replace(",", "."), errors="coerce")
    table = table.assign(**{column: table.get(column, value) for column, value in DEFAULTS.items()})
    types = table.type.map({words: type_number(named_type(words)) for words in set(table.type)})
    return table.assign(diameter_mm=table.diameter_mm.where(table.diameter_mm > 0), type=types).astype(MARK)


def read_with_patients(
    path: Path, columns: Sequence[str], *, optional: Sequence[str] = (), may_be_blank: Sequence[str] = ()
) -> pd.DataFrame:
    """A `patient_id` that went unread for its spelling would let a split part a patient's scans."""
    table = read_table(
        path, columns, optional=[*optional, *PATIENT_TITLES], may_be_blank=may_be_blank, allow_empty=True
    )
    title = next((title for title in PATIENT_TITLES if title in table), None)
    return table.rename(columns={title: "patient_id"})


def read_excluded(path: Path) -> pd.DataFrame:
    if not path.is_file():
        return no_findings().assign(seriesuid="")
    return read_table(path, ["seriesuid", *FINDING], allow_empty=True)
