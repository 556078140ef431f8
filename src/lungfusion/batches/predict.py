"""Predict for many scans, and write what was found."""

import os
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from lungfusion.batches.batch import Batch
from lungfusion.batches.job import Done, Job, finish_in_turn
from lungfusion.detection.detector import Detector
from lungfusion.detection.loading import open_package
from lungfusion.errors import InputError
from lungfusion.locations import DEFAULT_MODEL
from lungfusion.networks.devices import pick_device, usable_gpus
from lungfusion.parallel import parallel_map, progress, workers_for_scans
from lungfusion.reports.files import REPORT_FILES
from lungfusion.scratch import scratch_folder

PathLike = str | os.PathLike[str]
_loaded: dict[object, Detector] = {}


@dataclass(frozen=True)
class Predictions:
    """The tables' rows for the given scans, whether this call or an earlier one into the same folder read them."""

    scores: pd.DataFrame
    findings: pd.DataFrame
    scans: pd.DataFrame
    errors: list[str]
    """One line for each input that could not be used."""
    unmatched_rows: int
    """How many supplied candidates name none of the scans."""


def predict(
    scans: PathLike | Sequence[PathLike],
    *,
    output: PathLike | None = None,
    model: str | Path = DEFAULT_MODEL,
    candidates: PathLike | None = None,
    threshold: float | None = None,
    device: str = "auto",
    workers: int | None = 1,
    ray_address: str | None = None,
    raise_errors: bool = True,
) -> Predictions:
    """Find nodules and masses in each scan. With `output`, also write the tables and each scan's reports there.

    A bad scan does not stop the rest. Once they are done and written it raises `InputError`, or
    without `raise_errors` it is listed in `errors`. With `workers` above 1, or None for as many as suit
    the cores, a script needs the usual `if __name__ == "__main__"` guard.
    """
    paths = [Path(scans)] if isinstance(scans, str | os.PathLike) else [Path(scan) for scan in scans]
    with nullcontext(Path(output)) if output else scratch_folder() as folder:
        batch = run_batch(
            paths,
            folder,
            model=model,
            candidates=Path(candidates) if candidates else None,
            threshold=threshold,
            device=device,
            workers=workers,
            ray_address=ray_address,
            reports=REPORT_FILES if output else (),
        )
        if batch.errors and raise_errors:
            raise InputError("\n".join(batch.errors))
        scores, findings, records = (
            batch.folder.table(name, batch.receipts, batch.supplied) for name in ("scores", "findings", "scans")
        )
    return Predictions(scores, findings, records, batch.errors, batch.unmatched_rows)


def run_batch(
    paths: Sequence[Path],
    output: Path,
    *,
    model: str | Path,
    candidates: Path | None,
    threshold: float | None,
    device: str,
    workers: int | None,
    ray_address: str | None,
    reports: Sequence[str] = REPORT_FILES,
) -> Batch:
    """`predict`, without the tables in memory. Each GPU gets one process, and one copy of the model."""
    paths = [path.absolute() for path in paths] if ray_address else paths
    gpus = 0 if ray_address else len(usable_gpus(device))
    workers = min(workers or gpus, gpus) if gpus else workers or workers_for_scans()
    with open_package(model) as package:
        theirs = _Model(package.resolve(), threshold, device)
        own = replace(theirs, device="cpu") if ray_address or workers > 1 else theirs
        detector = own.detector(model)
        if not candidates:
            detector.require_finder()
        settings = (detector.version, detector.manifest.operating_point.threshold)
        with closing(Batch(paths, output, settings, candidates, reports)) as batch:
            if min(workers, len(batch.jobs)) <= 1 and not ray_address:
                results = finish_in_turn(batch.jobs, detector)
            else:  # a worker cannot see the names that others take meanwhile
                jobs, on_gpus = [replace(job, taken=()) for job in batch.jobs], device != "cpu"
                results = parallel_map(theirs.run, jobs, workers=workers, ray_address=ray_address, on_gpus=on_gpus)
            for number, done in enumerate(progress(results, "scans", len(batch.jobs))):
                batch.keep(number, own.run(batch.jobs[number]) if batch.clashes(number, done) else done)
    return batch


@dataclass(frozen=True)
class _Model:
    """What a worker needs to load the detector."""

    package: Path
    threshold: float | None
    device: str

    def run(self, job: Job) -> Done:
        return job.finish(self.detector(), job.load())

    def detector(self, name: object = None) -> Detector:
        """Each process compiles a package once, and again if it is rewritten."""
        manifest = self.package / "models" / "manifest.json"
        key = (self.package, manifest.stat().st_mtime_ns if manifest.is_file() else 0, pick_device(self.device))
        if (detector := _loaded.get(key)) is None:
            detector = Detector.load(self.package, name=name, device=self.device)
            _loaded.clear()
            _loaded[key] = detector
        return detector.with_threshold(self.threshold)
