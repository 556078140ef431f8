"""`lungfusion drift`: do recent scans, and the model's answers to them, still look like the reference's?"""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lungfusion.errors import InputError
from lungfusion.files import atomic, write_json
from lungfusion.locations import work_folder
from lungfusion.monitoring.fields import FIELDS
from lungfusion.monitoring.history import History, is_batch, read_history
from lungfusion.monitoring.reference import REFERENCE_FILE, Reference, kept_reference, known_values, read_reference
from lungfusion.monitoring.shifts import Shift, find_shifts

PathLike = str | os.PathLike[str]
DRIFT_FORMAT = 1
SERVER_WINDOW = 50
MIN_STUDIES = 20


def drift(
    records: PathLike, *, output: PathLike | None = None, reference: PathLike | None = None, last: int | None = None
) -> dict[str, Any]:
    """Compare the `last` scans of a server's state or a batch with a reference. Returns the content of drift.json.

    By default that is a server's last 50 or the whole batch, and the reference that was left for their latest model.
    """
    folder = Path(records)
    if last is not None and last < 1:
        raise InputError(f"--last {last}: is no number of scans; give 1 or more")
    if output is not None and Path(output).is_file():
        raise InputError(f"{output}: is a file; name a folder for the output")
    if output is not None and Path(output, "metrics.json").exists():
        raise InputError(f"{output}: holds an evaluation, whose page would be lost; name another folder")
    history = read_history(folder, last or (None if is_batch(folder) else SERVER_WINDOW))
    model = history.read[-1].model
    source = _default_reference(folder, model) if reference is None else os.fspath(reference)
    before = _open_reference(source, model)
    recent = {name: known_values(history.read, name, before) for name in FIELDS}
    samples = {name: list(values.values()) for name, values in recent.items()}
    shifts = find_shifts(samples, before.values, (history.series_per_study, before.series_per_study))
    fields = {name: _described(name, samples[name], before.values[name], shifts.get(name)) for name in FIELDS}
    moved = [name for name, row in fields.items() if row["moved"]]
    result = {
        "format_version": DRIFT_FORMAT,
        "drift": bool(moved),
        "moved": moved,
        "too_small": _is_too_small(history, before),
        "recent": {"model": model, "scans": len(history.read), "period": history.period}
        | {status: history.unread[status] for status in ("skipped", "failed")},
        "reference": {"source": source, "model": before.model, "scans": before.scans, "date": before.date},
        "fields": fields,
        "notes": _notes(history, before),
    }
    if output is not None:
        from lungfusion.monitoring.page import render_page

        with atomic(Path(output, "report.html")) as partial:
            partial.write_text(render_page(result, recent, before), encoding="utf-8")
        write_json(Path(output, "drift.json"), result)
    return result


def _default_reference(folder: Path, model: str) -> str:
    """The last that was made here; else the one that a server took from the model's package."""
    for path in (kept_reference(work_folder(), model), kept_reference(folder, model)):
        if path.is_file():
            return str(path)
    raise InputError(
        f"{model}: has no reference here; run `lungfusion evaluate` with it, or give --reference: the output of "
        "evaluate, calibrate or predict, or earlier audit files"
    )


def _open_reference(source: str, model: str) -> Reference:
    if source.startswith(("models:/", "runs:/")):
        from lungfusion.detection.loading import open_package

        with open_package(source) as package:
            if not (package / REFERENCE_FILE).is_file():
                raise InputError(
                    f"{source}: was not made by `lungfusion calibrate`, and has no reference; give another"
                )
            return read_reference(package / REFERENCE_FILE)
    path = Path(source)
    if path.suffix == ".json" and not path.is_dir():
        return read_reference(path)
    if (path / REFERENCE_FILE).is_file():
        return read_reference(path / REFERENCE_FILE)
    history = read_history(path)
    like = next((each for each in history.read[::-1] if each.model == model), history.read[-1])
    return Reference.of(history.read, like, history.series_per_study, history.period[1] if history.period else None)


def _described(name: str, recent: list[Any], reference: list[Any], shift: Shift | None) -> dict[str, Any]:
    field, row = FIELDS[name], {"moved": False, "p": None, "recent": len(recent), "reference": len(reference)}
    if not recent or not reference:
        return row | {"summary": f"not compared, since the {'reference has' if recent else 'recent scans have'} none"}
    if shift is None:
        return row | {"summary": f"{recent[0]:{'' if field.kind == 'name' else 'g'}}{field.unit} in all scans"}
    side = shift.cut if field.kind == "name" else f"over {shift.cut:g}{field.unit}"
    summary = f"{side} in {shift.recent_share:.0%} of recent scans, and in {shift.reference_share:.0%} of the reference"
    return row | asdict(shift) | {"moved": shift.moved, "summary": summary}


def _is_too_small(history: History, reference: Reference) -> bool:
    return min(len(history.read) / history.series_per_study, reference.scans / reference.series_per_study) < MIN_STUDIES


def _notes(history: History, reference: Reference) -> list[str]:
    notes, scans = [], len(history.read)
    if _is_too_small(history, reference):
        notes.append(f"With fewer than {MIN_STUDIES} studies on a side, even a large change can go unnoticed.")
    if others := sum((each.model, each.threshold) != (reference.model, reference.threshold) for each in history.read):
        notes.append(
            f"{others} of {scans} recent scans were read with another model or threshold than the reference's, so "
            "the answers that depend on that are left out."
        )
    if failed := history.unread["failed"]:
        notes.append(f"Scans that could not be read, and are not compared: {failed}.")
    return notes
