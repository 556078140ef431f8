"""LIDC-IDRI as TCIA delivers it: folders of DICOM slices, with the XML anywhere beside them."""

from functools import partial
from pathlib import Path

import numpy as np

from lungfusion.datasets.case import Case, Job
from lungfusion.datasets.consensus import merge_readers
from lungfusion.datasets.inventory import Locate, left_out, list_entries, scan_jobs, stop_at_failures, unread
from lungfusion.datasets.labels.placing import uneven_positions
from lungfusion.datasets.lidc_lesions import consensus_lesion
from lungfusion.datasets.lidc_xml import index_readings, read_marks
from lungfusion.datasets.settings import Source
from lungfusion.errors import InputError
from lungfusion.scans.folders import visible_files
from lungfusion.scans.scan import Scan, require_inside
from lungfusion.tables import XYZ

NO_READING = "no XML file names this CT series; unzip LIDC-XML-only.zip beside the scans"
SHARED_UID = "several scans have this series' UID, and the XML does not say which was read; keep only that one"


def lidc_jobs(folder: Path, source: Source) -> list[Job]:
    readings = index_readings(path for path in visible_files(folder) if path.suffix.lower() == ".xml")
    if not readings:
        raise InputError(f"{folder}: holds no LIDC XML; unzip LIDC-XML-only.zip there")
    scans, unused = [], []
    for entry in list_entries(folder, ignore=lambda path: path.suffix.lower() == ".xml"):
        if entry.images and not entry.images[0].traits.is_ct:  # many patients have radiographs too
            unused.append(unread(entry.skipped(entry.cause, entry.reason), folder))
        elif entry.kind == "volume":
            unused.append(left_out(entry.source, folder, "is not DICOM, so no XML file can name it"))
        elif entry.status != "read":
            unused.append(unread(entry, folder))
        elif entry.seriesuid in readings:
            scans.append((entry, partial(_case, readings[entry.seriesuid], source)))
        else:
            is_shared = entry.images[0].traits.series in readings
            unused.append(unread(entry.failed("unlabelled", SHARED_UID if is_shared else NO_READING), folder))
    stop_at_failures(unused, source)
    return scan_jobs(scans, unused)


def _case(reading: Path, source: Source, scan: Scan, locate: Locate) -> Case:
    first, marks, steps = scan.dicom_frames[0], read_marks(reading), scan.spacing[2]
    if (positions := uneven_positions(scan)) is not None:  # a contour is as thick as the step at its own image
        heights = np.unique(positions[:, 2])
        steps = np.interp([mark.z for mark in marks], heights, np.gradient(heights))
    objects = merge_readers(marks, first.position, first.steps, steps)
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
