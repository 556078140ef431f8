"""Write a store from jobs that read cases. It imports none of the readers, so a training node can call it."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lungfusion.datasets.case import Case, Job, Unused, luna16_series
from lungfusion.datasets.labelling import COLUMNS, case_tables
from lungfusion.datasets.settings import Source
from lungfusion.datasets.store import STORE_FORMAT
from lungfusion.errors import InputError
from lungfusion.files import as_text, atomic, clear_leftovers, hash_file, hash_values, read_json, write_json
from lungfusion.parallel import parallel_map, progress
from lungfusion.scans.scan import Array


@dataclass(frozen=True)
class Task:
    job: Job
    source: Source
    result: Path
    for_training: bool


def build_store(
    jobs: Sequence[tuple[Job, Source]],
    work: Path,
    output: Path,
    *,
    workers: int,
    ray_address: str | None = None,
    for_training: bool = True,
) -> str:
    """Run the jobs whose results `work` lacks, and join them all. Returns what the store holds, in words."""
    (work / "volumes").mkdir(parents=True, exist_ok=True)
    tasks = [Task(job, source, work / f"{number}.json", for_training) for number, (job, source) in enumerate(jobs)]
    pending = [task for task in tasks if not task.result.exists()]
    if len(pending) < len(tasks):
        print(f"prepare: resuming, {len(tasks) - len(pending)} of {len(tasks)} done", file=sys.stderr)
    done = parallel_map(_run_job, pending, workers=workers, ray_address=ray_address)
    for _ in progress(done, "prepare", len(pending)):
        pass
    clear_leftovers(output.parent)
    with atomic(output) as folder:
        return _assemble(tasks, work, folder)


def _run_job(task: Task) -> None:
    content: dict[str, list[dict[str, Any]]] = {"cases": [], "skipped": [], "left_out": []}

    @contextmanager
    def listing_failure() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not task.source.skip_unreadable:
                raise
            content["skipped"].append({"reason": as_text(error)})

    with listing_failure():
        for case in task.job():
            with listing_failure():  # one scan of an archive must not cost the others
                if not isinstance(case, Unused):
                    content["cases"].append(_store_case(case, task))
                elif case.failed:
                    raise InputError(case.reason)
                else:
                    content["left_out"].append({"reason": case.reason})
    write_json(task.result, content)


def _store_case(case: Case, task: Task) -> dict[str, Any]:
    scan, source, folder = case.scan, task.source, task.result.parent / "volumes"
    tables = case_tables(case, source, for_training=task.for_training)
    digest = hashlib.sha256(scan.hu.data)
    digest.update(case.weights.values.data if case.weights else b"")
    name = digest.hexdigest()[:32]
    _save(folder / f"{name}.npy", scan.hu)
    if case.weights:
        _save(folder / f"{name}.weights.npy", case.weights.values)
    # The hash stays that of the voxels, by which a scan is recognised, so the masks have one of their own.
    masks = hash_values([[each.mask.values.shape, each.mask.values.tobytes().hex()] for each in case.lesions])[:32]
    for number, lesion in enumerate(case.lesions):
        _save(folder / f"{masks}.mask{number}.npy", np.ascontiguousarray(lesion.mask.values))
    volume = {
        "hash": name,
        "masks": masks,
        "seriesuid": scan.seriesuid,
        "patient_id": case.patient_id,
        "dataset": source.kind,
        "kind": case.kind,
        "subset": int(luna16_series().subset.get(scan.seriesuid, -1)),
        "affine": scan.affine.tolist(),
        "listed": case.candidates is not None,
        **asdict(scan.acquisition),
        **({"cautions": scan.cautions} if scan.cautions else {}),
    }
    return {"volume": volume} | {table: rows.to_dict("list") for table, rows in tables.items()}


def _save(path: Path, array: Array) -> None:
    with atomic(path) as partial:
        np.save(partial, array)


def _assemble(tasks: Sequence[Task], work: Path, folder: Path) -> str:
    volumes: list[dict[str, Any]] = []
    skipped, left_out, balanced = [], [], []
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in COLUMNS}
    for task in tasks:
        content = read_json(task.result)
        skipped += content["skipped"]
        left_out += content["left_out"]
        for case in content["cases"]:
            for name, columns in COLUMNS.items():
                parts[name].append(pd.DataFrame(case[name]).astype(columns).assign(volume=np.int32(len(volumes))))
            balanced += [len(volumes)] if task.source.balanced else []
            volumes.append(case["volume"])
    _check_volumes(pd.DataFrame(volumes), skipped)
    tables = {name: pd.concat(rows, ignore_index=True) for name, rows in parts.items()}
    tables["candidates"] = _balance(tables["candidates"], balanced)

    (folder / "volumes").mkdir(parents=True)
    for name, table in tables.items():
        np.save(folder / f"{name}.npy", table.to_records(index=False))
    digest = hash_values(volumes, [hash_file(folder / f"{name}.npy") for name in tables])
    for path in (work / "volumes").glob("[!.]*.npy"):
        _link_or_copy(path, folder / "volumes" / path.name)
    index = {"format_version": STORE_FORMAT, "digest": digest, "volumes": volumes, "skipped": skipped}
    write_json(folder / "store.json", index | ({"left_out": left_out} if left_out else {}))
    counts = f"{len(volumes)} volumes, {len(tables['nodules'])} nodules, {len(tables['candidates'])} candidates"
    counts += f", {len(tables['lesions'])} outlines"
    unused = [f"{len(rows)} {words}" for rows, words in ((skipped, "unreadable"), (left_out, "left out")) if rows]
    return counts + (f"; {' and '.join(unused)}, listed in store.json" if unused else "")


def _check_volumes(volumes: pd.DataFrame, skipped: list[dict[str, str]]) -> None:
    if volumes.empty:
        raise InputError(skipped[0]["reason"] if skipped else "the data holds no CT scans; check `data` in params.yaml")
    scans = volumes[volumes.kind == "scan"]
    # A copy under another name could land in the training and the test part at once.
    for column in ("seriesuid", "hash"):
        if (repeated := scans[scans.duplicated(column, keep=False)]).size:
            twins = repeated.seriesuid[repeated[column] == repeated[column].iloc[0]]
            raise InputError(f"scans {' and '.join(twins[:2])} are one scan, given twice; remove one")


def _balance(candidates: pd.DataFrame, volumes: list[int]) -> pd.DataFrame:
    """Thin the larger class among `volumes` to the size of the smaller."""
    chosen = candidates[candidates.volume.isin(volumes)]
    if chosen["class"].nunique() < 2:
        return candidates
    kept = chosen.groupby("class").sample(chosen["class"].value_counts().min(), random_state=0)
    return candidates.drop(chosen.index.difference(kept.index))


def _link_or_copy(source: Path, target: Path) -> None:
    """The work stays whole until the store is, at no cost where the disk has hard links."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
