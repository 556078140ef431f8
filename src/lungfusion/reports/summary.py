"""One picture of a scan's findings, as a DICOM secondary capture, for viewers that show neither an SR nor a SEG."""

import hashlib
import textwrap
from functools import cache
from typing import Any

import numpy as np
from highdicom.sc import SCImage
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from pydicom import Dataset
from pydicom.uid import CTImageStorage, generate_uid

from lungfusion import __version__
from lungfusion.files import hash_values
from lungfusion.findings.outline import Outline
from lungfusion.findings.reading import Reading, nodule_or_mass
from lungfusion.findings.record import Record
from lungfusion.reports.headers import UTF_8, encode, patient_and_study, without_warnings
from lungfusion.reports.pictures import FIELD_MARGIN_MM, FIELD_PER_EXTENT, LUNG_WINDOW_HU
from lungfusion.reports.source import study_of
from lungfusion.scans.scan import Array, Scan

TILE, GAP, CAPTION = 240, 12, 52  # pixels. A finding is two tiles above a caption, and a row is two findings
WIDTH = 4 * TILE + 3 * GAP
MARGIN = 80  # above and below, where viewers write their own text
PICTURED_BEST, PICTURED_LARGEST = 6, 2
WHITE, GREY, AMBER = (255, 255, 255), (170, 170, 170), (255, 190, 40)
Text = tuple[str, int, tuple[int, int, int]]


def render_summary(header: Dataset, record: Record, reading: Reading | None) -> bytes:
    """`header` is that of any image of the series. Without a `reading`, the picture says why there is none."""
    with without_warnings():
        study = study_of(reading.scan.dicom_frames) if reading else patient_and_study(header)
        # highdicom needs both to choose what it copies, and an anonymiser may have hashed or removed them.
        study.SOPClassUID, study.SOPInstanceUID = CTImageStorage, ""
        pixels = np.asarray(_page(study, record, reading))
        # The same for the same picture, so that a PACS does not store a retry twice.
        scan = [study.get(keyword) for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "PatientID")]
        digest = hash_values(scan, record.seriesuid, hashlib.sha256(pixels.tobytes()).hexdigest())
        picture = SCImage.from_ref_dataset(
            study,
            pixels,
            "RGB",
            bits_allocated=8,
            coordinate_system="PATIENT",
            patient_orientation=("L", "P"),
            series_instance_uid=generate_uid(entropy_srcs=[digest, "summary series"]),
            sop_instance_uid=generate_uid(entropy_srcs=[digest, "summary"]),
            series_number=902,
            instance_number=1,
            manufacturer="lungfusion",
            manufacturer_model_name="lungfusion",
            software_versions=__version__,
            series_description=f"Lung {'summary' if reading else 'scan NOT READ'} (research use only)",
            specific_character_set=UTF_8,
        )
        picture.copy_patient_and_study_information(study)
        picture.BurnedInAnnotation = "NO"  # its text does not identify the patient
        return encode(picture)


def _page(study: Dataset, record: Record, reading: Reading | None) -> Image.Image:
    findings = reading.findings.to_dict("records") if reading else []
    rest = sorted(range(PICTURED_BEST, len(findings)), key=lambda place: -findings[place]["long_axis_mm"])
    pictured = [*range(len(findings))[:PICTURED_BEST], *sorted(rest[:PICTURED_LARGEST])]
    lines = [
        (line, size, colour)
        for text, size, colour in _heading(study, record, len(pictured))
        for line in textwrap.wrap(text, 1850 // size)
    ]
    top = MARGIN + GAP + sum(size + 10 for _, size, _ in lines)
    page = Image.new("RGB", (WIDTH, top + (len(pictured) + 1) // 2 * (TILE + CAPTION + GAP) + MARGIN))
    draw, y = ImageDraw.Draw(page), MARGIN
    for line, size, colour in lines:
        draw.text((GAP, y), line, colour, _font(size))
        y += size + 10
    for number, place in enumerate(pictured):
        assert reading
        x, y = GAP + number % 2 * (2 * TILE + GAP), top + number // 2 * (TILE + CAPTION + GAP)
        page.paste(_whole_slice(reading.scan, reading.outlines[place]), (x, y))
        page.paste(_close_up(reading.scan, reading.outlines[place]), (x + TILE, y))
        draw.text((x, y + TILE + 4), _caption(findings[place]), WHITE, _font(17))
    return page


def _heading(study: Dataset, record: Record, pictured: int) -> list[Text]:
    if record.status != "read":
        lines = [("This series was NOT READ", 30, AMBER), (f"Cause: {record.reason}", 18, WHITE)]
    else:
        title = {0: "No findings", 1: "1 finding"}.get(record.findings or 0, f"{record.findings} findings")
        lines = [(title + (f", of which {pictured} are shown" if pictured != record.findings else ""), 30, WHITE)]
        lines += [(f"Caution: {caution}", 18, AMBER) for caution in record.cautions.split("; ") if caution]
    series = f"Series {number}. " if (number := study.get("SeriesNumber")) is not None else ""
    return [*lines, (f"{series}lungfusion {record.model}. Research software, not a medical device.", 15, GREY)]


def _caption(finding: dict[Any, Any]) -> str:
    kind = f"{finding['type'].replace('_', '-')} {nodule_or_mass(finding['long_axis_mm'])}"
    side = "" if finding["side"] == "unknown" else f", {finding['side']}"
    return (
        f"{finding['finding']}. {kind.capitalize()}{side}, image {finding['image_number']}\n"
        f"{finding['long_axis_mm']} x {finding['short_axis_mm']} mm, probability {finding['probability']:.2f}"
    )


def _whole_slice(scan: Scan, outline: Outline) -> Image.Image:
    """With a ring, since at this scale an outline would cover a small lesion."""
    middle, field = (scan.size[:2] - 1) / 2, float((scan.size * scan.spacing)[:2].max())
    tile = _square(_grey(scan.hu[outline.slice]), middle, field / scan.spacing[:2]).convert("RGB")
    lesion = scan.world_to_voxel(outline.long_axis.mean(axis=0))[:2]
    centre = TILE * (0.5 + (lesion - middle) * scan.spacing[:2] / field)
    radius = TILE * (outline.long_axis_mm / 2 + 8) / field
    draw = ImageDraw.Draw(tile)
    draw.ellipse([*(centre - radius), *(centre + radius)], outline=AMBER, width=2)
    draw.text((4, TILE // 2), "R", AMBER, _font(15), "lm", stroke_width=2, stroke_fill="black")
    return tile


def _close_up(scan: Scan, outline: Outline) -> Image.Image:
    low, high = outline.mask.bounds()
    field = (FIELD_PER_EXTENT * (high - low)[:2].max() + FIELD_MARGIN_MM) / scan.spacing[:2]
    middle, start = scan.world_to_voxel((low + high) / 2)[:2], scan.first_voxel(outline.mask)
    tile = _square(_grey(scan.hu[outline.slice]), middle, field).convert("RGB")
    section = np.pad(outline.mask.values[outline.slice - start[2]], 1).astype(np.uint8) * 255
    inside = _square(Image.fromarray(section), middle - start[:2] + 1, field).point(lambda share: 255 * (share > 127))
    rim = np.asarray(inside.filter(ImageFilter.MaxFilter(5))) > np.asarray(inside)
    tile.paste(AMBER, mask=Image.fromarray(rim))
    return tile


def _square(image: Image.Image, middle: Array, pixels: Array) -> Image.Image:
    """A tile of so many `pixels` around a column and row. Pillow puts a pixel's centre at 0.5."""
    box = (*(middle + 0.5 - pixels / 2), *(middle + 0.5 + pixels / 2))
    return image.transform((TILE, TILE), Image.Transform.EXTENT, box, Image.Resampling.BILINEAR)


def _grey(hu: Array) -> Image.Image:
    low, high = LUNG_WINDOW_HU
    return Image.fromarray(np.clip((hu - np.float32(low)) * np.float32(255 / (high - low)), 0, 255).astype(np.uint8))


@cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)
