"""The files that each scan gets."""

from collections.abc import Collection

from lungfusion.findings.reading import Reading
from lungfusion.reports.labels import without_overlap
from lungfusion.reports.nifti import render_nifti
from lungfusion.scans.scan import Volume

DICOM_FILES = ("outlines.dcm", "findings.dcm")
REPORT_FILES = ("report.html", "outlines.nii.gz", *DICOM_FILES)


def render_reports(reading: Reading, wanted: Collection[str] = REPORT_FILES) -> tuple[dict[str, bytes], list[str]]:
    """The content of each `wanted` file that suits this scan, and a line for each fault, without header values.

    Only DICOM gets the DICOM files. Without findings there is no `outlines.dcm`: a segmentation must have a
    segment, and a viewer would list an empty one like a finding.
    """
    masks, files = without_overlap(reading.scan, reading.outlines) if wanted else [], {}
    if "report.html" in wanted:
        from lungfusion.reports.html import render_html  # an exported bundle does without its libraries

        files["report.html"] = render_html(reading).encode(errors="replace")
    if "outlines.nii.gz" in wanted:
        files["outlines.nii.gz"] = render_nifti(reading.scan, masks)
    if not reading.scan.dicom_frames or not {*wanted} & {*DICOM_FILES}:
        return files, []
    try:
        return files | {name: file for name, file in _dicom_files(reading, masks).items() if name in wanted}, []
    except AttributeError, KeyError, OSError, TypeError, ValueError:  # the libraries' messages quote header values
        return files, [
            "its DICOM headers are too faulty for outlines.dcm and findings.dcm; the other outputs are complete"
        ]


def _dicom_files(reading: Reading, masks: list[Volume]) -> dict[str, bytes]:
    # highdicom is slow to import, and a volume file does without it.
    from lungfusion.reports.headers import encode, without_warnings
    from lungfusion.reports.segmentation import build_segmentation
    from lungfusion.reports.source import describe_source
    from lungfusion.reports.structured import build_structured_report

    with without_warnings():
        source = describe_source(reading)
        segmentation = build_segmentation(reading, masks, source) if masks else None
        documents = {
            "outlines.dcm": segmentation,
            "findings.dcm": build_structured_report(reading, source, segmentation),
        }
        return {name: encode(document) for name, document in documents.items() if document is not None}
