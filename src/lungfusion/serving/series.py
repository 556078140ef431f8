"""Answer each series in the spool once it has gone quiet."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial

import pydicom
from pydicom import Dataset

from lungfusion.detection.detector import Detector
from lungfusion.detection.outcome import Outcome, outcome_of
from lungfusion.reports.summary import render_summary
from lungfusion.scans.contents import list_contents
from lungfusion.scans.dicom_headers import text
from lungfusion.scans.entry import Entry
from lungfusion.scans.placement import Placement
from lungfusion.scans.reader import load_scans
from lungfusion.scans.study import skipped_if_reformat
from lungfusion.serving import metrics
from lungfusion.serving.audit import HASHED
from lungfusion.serving.log import log_fault
from lungfusion.serving.outbox import Outbox
from lungfusion.serving.receipts import Receipt, placements_in_study, read_receipt
from lungfusion.serving.service import Service, count
from lungfusion.serving.settings import Settings
from lungfusion.serving.spool import Spool, Turn

MAX_CRASHES = 5
REPORTS = {"seg": "outlines.dcm", "sr": "findings.dcm"}
CRASHED = f"the server died {MAX_CRASHES} times while it read this series, perhaps for lack of memory; give it more"
FAULT = "lungfusion failed on this series; the server's log has the cause"
LATE = "these images came after the rest of their series had been answered and deleted; send the whole series again"


class SeriesReader:
    def __init__(self, settings: Settings, service: Service, spool: Spool, outbox: Outbox) -> None:
        self._settings, self._service, self._spool, self._outbox = settings, service, spool, outbox
        self._wanted = settings.results if settings.send_to else ()

    def answer_next(self) -> float:
        """Returns the seconds to wait before the next."""
        with self._spool.next_quiet() as turn:
            if turn is None:
                return 0.1
            self._service.submit(partial(self._take, turn)).result()
        return 0

    def _take(self, turn: Turn, detector: Detector) -> None:
        self._outbox.finish_commits()  # a full disk may have kept this series' receipt from being written
        state, series = self._service.state, turn.series
        earlier = read_receipt(state, series.folder.name)
        if not turn.checksums:  # a kill may have left an empty folder
            self._spool.settle(turn, 0, is_unfinished=False)
        elif earlier and earlier.covers(turn, detector.version):
            metrics.REPEATS.inc(turn.newest_ns != earlier.newest_ns)
            self._settle(turn, earlier.is_unfinished)
        elif series.crashes >= MAX_CRASHES:
            self._answer(turn, [Outcome.failure(detector.version, CRASHED, "crash")], _first_header(turn), earlier)
        elif not (_is_slice(header := _first_header(turn)) and self._spool.gather(turn)):
            entries = _entries(turn)
            if any(Placement.of(entry).may_be_reformat for entry in entries if entry.status == "read"):
                if self._spool.put_off(turn):  # the series that it was made from may be on its way
                    return
                sources = placements_in_study(state, series)
                entries = [skipped_if_reformat(entry, sources) for entry in entries]
            self._answer(turn, self._outcomes(entries, detector), header, earlier)

    def _outcomes(self, entries: Sequence[Entry], detector: Detector) -> Iterator[Outcome]:
        reports = [name for kind, name in REPORTS.items() if kind in self._wanted]
        if not entries:
            yield Outcome.failure(detector.version, FAULT, "internal")
        for loaded in (loaded for entry in entries for loaded in load_scans(entry)):
            yield outcome_of(loaded, detector, None, "", reports)

    def _answer(self, turn: Turn, outcomes: Iterable[Outcome], header: Dataset, earlier: Receipt | None) -> None:
        lines, results, placements, is_unfinished = [], [], [], False
        for outcome in outcomes:
            if earlier and earlier.status != "skipped" and earlier.outlives(turn) and _looks_unfinished(outcome):
                outcome = Outcome.failure(outcome.record.model, LATE, "late")
            is_unfinished |= text(header, "Modality") in ("CT", "") and _looks_unfinished(outcome)
            lines.append(self._service.audit_line(outcome, "dicom", header) | {"images": len(turn.checksums)})
            results.append(self._results(outcome, header))
            if outcome.reading:
                placements.append(asdict(Placement.of(outcome.entry)))
        if turn.is_outdated:  # more came meanwhile, and nobody should see a reading of less
            return
        statuses = {line["status"] for line in lines}
        receipt = Receipt(
            turn.series.folder.name,
            (earlier.checksums if earlier else {}) | turn.checksums,
            turn.newest_ns,
            str(lines[0]["model"]),
            next((status for status in ("failed", "read") if status in statuses), "skipped"),
            is_unfinished,
            placements or (earlier.placements if earlier else []),
        )
        self._outbox.commit(results, lines, receipt)
        count(lines)
        self._settle(turn, is_unfinished)

    def _results(self, outcome: Outcome, header: Dataset) -> dict[str, bytes]:
        """A series that failed gets a picture that says so, since silence would pass for a clean scan."""
        files = {kind: outcome.reports[name] for kind, name in REPORTS.items() if name in outcome.reports}
        has_study = outcome.reading or text(header, "StudyInstanceUID")
        if "picture" in self._wanted and outcome.record.status != "skipped" and has_study:
            try:
                files["picture"] = render_summary(header, outcome.record, outcome.reading)
            except Exception as error:
                log_fault("a series' headers are too faulty for a summary picture", error)
        return files

    def _settle(self, turn: Turn, is_unfinished: bool) -> None:
        settings = self._settings
        seconds = max(settings.keep_seconds, settings.keep_unfinished_seconds if is_unfinished else 0)
        self._spool.settle(turn, seconds, is_unfinished=is_unfinished)


def _entries(turn: Turn) -> list[Entry]:
    """A PACS forwards whole studies, so a series that is no scan is no error."""
    try:
        entries = list_contents([turn.series.images])
    except Exception as error:
        log_fault("a series could not be listed", error)
        return []
    return [entry.skipped(entry.cause, entry.reason) if entry.cause == "not_a_scan" else entry for entry in entries]


def _is_slice(header: Dataset) -> bool:
    return text(header, "Modality") == "CT" and text(header, "NumberOfFrames") in ("", "1")


def _looks_unfinished(outcome: Outcome) -> bool:
    """DICOM does not say when a series is complete. One with whole lungs and no gap most likely is."""
    if outcome.reading is None:
        return outcome.cause != "reformat"
    scan, lungs = outcome.reading.scan, outcome.reading.lungs
    numbers = {frame.number for frame in scan.dicom_frames}
    return bool(scan.cautions or (lungs and lungs.cut_faces)) or 1 < len(numbers) < max(numbers)


def _first_header(turn: Turn) -> Dataset:
    """It says whose series this is, also if that cannot be read."""
    for path in sorted(turn.series.images.iterdir()):
        with suppress(Exception):  # pydicom raises whatever the damage leads it to
            header = pydicom.dcmread(path, stop_before_pixels=True)
            if any(text(header, keyword) for keyword in HASHED.values()):
                return header
    return Dataset()
