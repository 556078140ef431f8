"""LIDC-IDRI as TCIA delivers it: folders of DICOM slices, with the XML anywhere beside them."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from lungfusion.datasets.case import Case, Job
from lungfusion.datasets.consensus import merge_readers
from lungfusion.datasets.lidc_lesions import consensus_lesion
from lungfusion.datasets.lidc_xml import index_readings, read_marks
from lungfusion.datasets.settings import Source
from lungfusion.errors import InputError
from lungfusion.scans.contents import read_headers
from lungfusion.scans.folders import visible_files
from lungfusion.scans.reader import read_entry
from lungfusion.scans.scan import Scan, require_inside
from lungfusion.scans.study import sort_images
from lungfusion.tables import XYZ


def lidc_jobs(folder: Path, source: Source) -> list[Job]:
    files = visible_files(folder)
    readings = index_readings(path for path in files if path.suffix.lower() == ".xml")
    if not readings:
        raise InputError(f"{folder}: holds no LIDC XML; unzip LIDC-XML-only.zip there")
    by_folder = defaultdict(list)
    for path in files:
        if path.suffix.lower() != ".xml":
            by_folder[path.parent].append(path)
    return [partial(_read_folder, parent, slices, readings, source) for parent, slices in by_folder.items()]


def _read_folder(folder: Path, files: list[Path], readings: dict[str, Path], source: Source) -> Iterator[Case]:
    for entry in sort_images(read_headers(folder, [file.name for file in files])):
        if entry.status == "skipped" or entry.cause == "not_a_scan":  # such as LIDC's radiographs
            continue
        if (scan := read_entry(entry)).seriesuid not in readings:
            raise InputError(f"{folder}: no XML file names this CT series; unzip LIDC-XML-only.zip beside the scans")
        yield _case(scan, readings[scan.seriesuid], source)


def _case(scan: Scan, reading: Path, source: Source) -> Case:
    first = scan.dicom_frames[0]
    objects = merge_readers(read_marks(reading), first.position, first.steps, scan.spacing[2])
    agreed = objects.agreement >= source.min_readers
    is_nodule = agreed & (objects.kind == "nodule")
    candidates = None
    if source.candidates == "marks":
        is_nodule &= ~objects.disputed
        is_other = agreed & (objects.kind == "non_nodule") & ~objects.disputed
        candidates = objects[is_nodule | is_other].assign(**{"class": is_nodule.astype(int)})
        objects = objects[~is_other]  # here a mark on a non-nodule is a false positive
    nodules = objects[is_nodule[objects.index]]
    require_inside(scan, nodules[XYZ].to_numpy(float), nodules.index, str(reading))
    lesions = [
        lesion for marks in nodules.marks if (lesion := consensus_lesion(marks, scan, first.position, first.steps))
    ]
    excluded = objects.drop(nodules.index)
    return Case(scan, scan.patient_id or scan.seriesuid, "scan", nodules, excluded, candidates, lesions=lesions)
