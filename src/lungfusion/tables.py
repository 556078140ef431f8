"""The one reader and the one writer of CSV tables."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lungfusion.errors import InputError
from lungfusion.files import atomic

XYZ = ["coordX", "coordY", "coordZ"]
POINT = ["seriesuid", *XYZ]
NUMERIC = {*XYZ, "class", "diameter_mm", "probability"}
MAX_TABLE_BYTES = 1 << 30
MAX_TITLE_ROWS = 20
FORMULA_START = r"[=+\-@\t\r]"


def read_table(path: Path, columns: Sequence[str], **options: Any) -> pd.DataFrame:
    """Read a CSV file as people save them. The options are those of `parse_table`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; check the path")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TABLE_BYTES >> 20} MiB; split the table")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from error
    return parse_table(text, str(path), columns, **options)


def parse_table(
    text: str,
    name: str,
    columns: Sequence[str],
    *,
    optional: Sequence[str] = (),
    allow_empty: bool = False,
    numbers: Sequence[str] = (),
    may_be_blank: Sequence[str] = (),
) -> pd.DataFrame:
    """`columns`, and those of `optional` that exist. `numbers` adds to `NUMERIC`, and `name` starts each error.

    The index is the line number, for messages. A table of one column needs no header.
    """
    if "\0" in text:
        raise InputError(f"{name}: holds NUL bytes, so it is not a UTF-8 table; save it as 'CSV UTF-8'")
    header, body, header_line = _split_at_header(text, name, columns)
    delimiter, titles = _titles(header, columns) or (",", [])
    wanted = [column for column in (*columns, *optional) if column.lower() in titles]
    if repeated := [column for column in wanted if titles.count(column.lower()) > 1]:
        raise InputError(f"{name}: has two columns named {repeated[0]}; remove one")
    try:
        # One spare column shows rows that are too long, as decimal commas make them between commas.
        cells = pd.read_csv(
            io.StringIO(f"{delimiter * len(titles)}\n{body}"),
            sep=delimiter,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).iloc[1:]
    except pd.errors.ParserError as error:
        raise InputError(f"{name}: a row has more cells than the header, or an open quote; quote such cells") from error
    cells.index += header_line
    _refuse(cells[len(titles)].str.strip() != "", name, "has more cells than the header; quote cells that hold commas")
    table = pd.DataFrame({column: cells[titles.index(column.lower())].str.strip() for column in wanted})
    table = table[(table != "").any(axis=1)].copy()
    if table.empty and not allow_empty:
        raise InputError(f"{name}: has no rows below the header on line {max(header_line, 1)}; add the data")
    for column in wanted:
        filled = table[column][table[column] != ""] if column in may_be_blank else table[column]
        if column in NUMERIC or column in numbers:
            table[column] = _numbers(filled, name).reindex(table.index)
        else:
            _refuse(filled == "", name, f"has no {column}; fill it in")
            table[column] = table[column].str.replace(f"^'({FORMULA_START})", r"\1", regex=True)
    return table


def _titles(line: str, columns: Sequence[str]) -> tuple[str, list[str]] | None:
    """The delimiter and lower-case titles, if this line names all the columns."""
    for delimiter in ",;\t|":
        cells = next(csv.reader([line[:50_000].replace("\r", "")], delimiter=delimiter, skipinitialspace=True), [])
        titles = [cell.strip().lower() for cell in cells]
        if all(column.lower() in titles for column in columns):
            return delimiter, titles
    return None


def _split_at_header(text: str, name: str, columns: Sequence[str]) -> tuple[str, str, int]:
    """The header, the text below it, and the header's line number, which is 0 for a list without one."""
    lines = text.split("\n", MAX_TITLE_ROWS)
    for number, line in enumerate(lines[:MAX_TITLE_ROWS], start=1):
        if _titles(line, columns):
            return line, "\n".join(lines[number:]), number
    if len(columns) == 1:
        return columns[0], text, 0
    raise InputError(f"{name}: found no header with the columns {', '.join(columns)}; add or rename them")


def _numbers(cells: pd.Series, name: str) -> pd.Series:
    column = cells.name
    commas = cells.str.contains(",", regex=False)
    if commas.any() and cells.str.contains(".", regex=False).any():
        _refuse(commas, name, f"has a comma in {column}, which also holds decimal points; use one decimal mark")
    cells = cells.str.replace(",", ".", regex=False).str.replace("\N{MINUS SIGN}", "-", regex=False)
    try:
        values = cells.astype("float64[pyarrow]").astype(float)
    except ValueError:
        values = pd.to_numeric(cells, errors="coerce").astype(float)
    _refuse(~np.isfinite(values), name, f"has no finite number in {column}; correct or remove the row")
    if column == "class":
        _refuse(~values.isin([0, 1]), name, "has a class other than 0 or 1; use 1 for a nodule and 0 for the rest")
        return values.astype(int)
    return values


def _refuse(faulty: pd.Series, name: str, problem: str) -> None:
    if faulty.any():
        raise InputError(f"{name}: row {faulty.idxmax()} {problem}")


def write_table(path: Path, table: pd.DataFrame) -> None:
    with atomic(path) as partial:
        partial.write_bytes(table_bytes(table))


def table_bytes(table: pd.DataFrame, *, header: bool = True) -> bytes:
    """CSV at full precision. Text that a spreadsheet would run gets an apostrophe, which the reader drops."""
    text_columns = table.select_dtypes(exclude=["number", "bool"])
    quoted = {
        column: cells.fillna("").astype(str).str.replace(f"^({FORMULA_START})", r"'\1", regex=True)
        for column, cells in text_columns.items()
    }
    return table.assign(**quoted).to_csv(header=header, index=False, lineterminator="\n").encode()
