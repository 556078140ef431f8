"""`scores.csv` and `findings.csv`, and the folders beside them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lungfusion.files import hash_values
from lungfusion.findings.reading import FINDING_TYPES, SCORE_COLUMNS
from lungfusion.tables import write_table


def joined(
    tables: Sequence[tuple[pd.DataFrame, pd.DataFrame]], *, in_file_order: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Several scans' scores and findings as one table each."""
    if not tables:
        return pd.DataFrame(columns=SCORE_COLUMNS), pd.DataFrame(columns=list(FINDING_TYPES))
    scores, findings = (pd.concat(parts) for parts in zip(*tables, strict=True))
    return (scores.sort_index() if in_file_order else scores).reset_index(drop=True), findings.reset_index(drop=True)


def write_tables(folder: Path, scores: pd.DataFrame, findings: pd.DataFrame) -> None:
    write_table(folder / "scores.csv", scores)
    write_table(folder / "findings.csv", findings)


def folder_name(seriesuid: str) -> str:
    """The seriesuid itself, unless it could steer a path or take a table's place."""
    if re.fullmatch(r"[^./\\\0-\x1f][^/\\\0-\x1f]*", seriesuid) and len(os.fsencode(seriesuid)) < 200:
        return seriesuid + ("_" if seriesuid.lower() in ("scores.csv", "findings.csv") else "")
    return re.sub(r"[^A-Za-z0-9-]", "_", seriesuid)[:60] + "-" + hash_values(seriesuid)[:8]
