"""The one place where the server's scans are read, whichever way they came, and where each gets its audit line."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter

import pandas as pd
from pydicom import Dataset

from lungfusion.detection.detector import Detector
from lungfusion.detection.outcome import Outcome
from lungfusion.scans.dicom_headers import text
from lungfusion.serving import metrics
from lungfusion.serving.audit import AUDIT_FORMAT, HASHED, Line, append_lines
from lungfusion.serving.log import log
from lungfusion.serving.models import ServedModel
from lungfusion.serving.settings import Settings
from lungfusion.serving.shadow import read_in_shadow
from lungfusion.serving.state import State
from lungfusion.serving.uploads import read_scans

LESION_COLUMNS = ["probability", "side", "type", "long_axis_mm", "volume_mm3"]


class Service:
    def __init__(self, settings: Settings, state: State) -> None:
        self.state = state
        self.champion = ServedModel(settings.model, "champion", state, settings)
        self.challenger = ServedModel(settings.shadow, "challenger", state, settings) if settings.shadow else None
        self._readers = ThreadPoolExecutor(settings.concurrency, "reader")

    def submit[Result](self, work: Callable[[Detector], Result]) -> Future[Result]:
        """All work on voxels takes its turn here, which bounds the memory. Each gets the champion of that moment."""
        return self._readers.submit(lambda: work(self.champion.loaded.detector))

    def close(self) -> None:
        self._readers.shutdown()

    def read_request(
        self,
        via: str,
        detector: Detector,
        path: Path,
        name: str,
        supplied: pd.DataFrame | None,
        reports: Collection[str] = (),
    ) -> Iterator[Outcome]:
        """An upload's scans. None is answered unless its audit line is on the disk."""
        for outcome in read_scans(detector, path, name, supplied, reports):
            lines = [self.audit_line(outcome, via, supplied=supplied is not None)]
            append_lines(self.state, lines)
            count(lines)
            yield outcome

    def audit_line(self, outcome: Outcome, via: str, header: Dataset | None = None, *, supplied: bool = False) -> Line:
        """`header` identifies a scan that was not read. The challenger reads here, since this is all that it writes."""
        record, reading, seconds, shadow = asdict(outcome.record), outcome.reading, dict(outcome.seconds), None
        if reading and reading.scan.dicom_frames:
            header = reading.scan.dicom_frames[0].header
        if reading and self.challenger:
            start = perf_counter()
            shadow = read_in_shadow(self.challenger.loaded.detector, reading, supplied=supplied)
            seconds["shadow"] = perf_counter() - start
        known = {key: text(header, keyword) if header else "" for key, keyword in HASHED.items()}
        known["series"] = known["series"] or record["seriesuid"]
        del record["seriesuid"], record["source"]
        return {
            "format_version": AUDIT_FORMAT,
            "time": datetime.now(UTC).isoformat(timespec="microseconds"),
            "via": via,
            **{key: self.state.hash(value) if value else None for key, value in known.items()},
            **record,
            "cause": outcome.cause,
            "supplied": supplied,
            "lesions": reading.findings[LESION_COLUMNS].to_dict("records") if reading else [],
            "seconds": {step: round(spent, 3) for step, spent in seconds.items()},
            "shadow": shadow,
        }


def count(lines: Sequence[Line]) -> None:
    """The metrics and the log say what the audit log says."""
    for line in lines:
        metrics.SCANS.labels(line["via"], line["status"]).inc()
        for step, seconds in line["seconds"].items():
            metrics.STEP_SECONDS.labels(step).observe(seconds)
        if line["status"] == "read":
            metrics.FINDINGS.observe(line["findings"])
            metrics.CAUTIONS.inc(bool(line["cautions"]))
        if line["reason"] and line["status"] != "skipped":  # one that was read has a reason if it lacks a report
            metrics.FAILURES.labels(line["cause"] or "report").inc()
        if shadow := line["shadow"]:
            metrics.SHADOW_SCANS.labels(shadow["result"]).inc()
            for model, found in shadow["found_by"].items():
                metrics.SHADOW_FINDINGS.labels(model).inc(found)
        said = line["reason"] or f"{line['findings']} findings by {line['model']}"
        level = logging.WARNING if line["status"] == "failed" else logging.INFO
        log.log(level, "series %s %s: %r", line["series"], line["status"], said)
