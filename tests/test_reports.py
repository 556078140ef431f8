"""Each scan's files, from lesions of known shape, read back by other people's readers."""

import base64
import gzip
import io
import json
import logging
import re
import subprocess
import warnings
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK
from dicom_files import PATIENT, SERIES, enhanced, slices_of, write
from PIL import Image

from lungfusion.findings.outline import measure_outline
from lungfusion.findings.reading import FINDING_TYPES, SCORE_COLUMNS, Reading, describe_findings
from lungfusion.reports.files import REPORT_FILES, render_reports
from lungfusion.scans.reader import read_scan
from lungfusion.scans.scan import Scan, Volume

MIDDLE = np.array([20.0, -30.0, -100.0])
# Each is a centre, which is that of a voxel in every geometry below, half axes along x, y, z, and a type.
MASS = (MIDDLE + np.array([-12, 0, 0]), np.array([17.5, 11.2, 8.2]), "solid")
NODULE = (MIDDLE + np.array([20, 10, 10]), np.array([3.1, 5.2, 3.2]), "part_solid")
STEPS = {  # in x, y, z, to the next column, row and file
    "ascending": [(0.8, 0, 0), (0, 1, 0), (0, 0, 2)],
    "descending": [(0.8, 0, 0), (0, 1, 0), (0, 0, -2)],
    "prone": [(-0.8, 0, 0), (0, -1, 0), (0, 0, 2)],
    "mirrored": [(-0.8, 0, 0), (0, 1, 0), (0, 0, 2)],
    "coronal": [(0.8, 0, 0), (0, 0, -1), (0, 2, 0)],
    "sagittal": [(0, 1, 0), (0, 0, -1), (2, 0, 0)],
    "tilted": [(0.8, 0, 0), (0, 1, -0.2), (0, 0, 2)],
}
SIZE = np.array([91, 51, 31])  # odd, so that a frame of single bits ends within a byte


def inside(points, lesion):
    return np.linalg.norm((points - lesion[0]) / lesion[1], axis=-1) < 1


def chest(geometry="ascending"):
    affine = np.eye(4)
    affine[:3, :3] = np.transpose(STEPS[geometry])
    affine[:3, 3] = MIDDLE - affine[:3, :3] @ (SIZE // 2)
    scan = Scan(np.full(SIZE[::-1], -850, np.int16), affine, "chest")
    scan.hu[inside(scan.offsets_from(0), MASS)], scan.hu[inside(scan.offsets_from(0), NODULE)] = 40, -300
    return scan


def from_dicom(slices):
    return read_scan(write(slices, Path("in")))


def reading_of(scan, lesions=(MASS, NODULE), model="model-1"):
    outlines = []
    for lesion in lesions:
        box = scan.around(*lesion[:2])
        shares = Volume(inside(box.offsets_from(0), lesion).astype(np.float32), box.affine)
        outlines.append(measure_outline(scan, shares, lesion[2]))
    rows = [(scan.seriesuid, *lesion[0], 0.987654 - place / 2000) for place, lesion in enumerate(lesions)]
    marks = pd.DataFrame(rows, columns=SCORE_COLUMNS)
    findings = describe_findings(marks, outlines, scan, None)
    return Reading(scan, None, model, 0.5, marks, findings, outlines, pd.DataFrame({"final": np.ones(len(rows))}))


def rendered(reading):
    files, faults = render_reports(reading)
    assert not faults
    for name, content in files.items():
        Path(name).write_bytes(content)
    return files


def nifti():
    """The values, and each voxel's place in LPS."""
    image = nibabel.load("outlines.nii.gz")
    indices = np.moveaxis(np.indices(image.shape), 0, -1)
    return np.asarray(image.dataobj), nibabel.affines.apply_affine(image.affine, indices) * [-1, -1, 1]


def labelled_points(path):
    """By ITK: each value with its place in LPS, in whole hundredths of a millimetre."""
    image = SimpleITK.ReadImage(str(path))
    values = SimpleITK.GetArrayFromImage(image)
    return {
        (values[k, j, i], *(round(100 * each) for each in image.TransformIndexToPhysicalPoint((i, j, k))))
        for k, j, i in np.argwhere(values).tolist()
    }


def dcmqi_voxels():
    Path("segments").mkdir()
    command = ["segimage2itkimage", "--inputDICOM", "outlines.dcm", "--outputDirectory", "segments"]
    subprocess.run(command, check=True, capture_output=True)
    return set().union(*map(labelled_points, Path("segments").glob("*.nrrd")))


def dcmqi_groups():
    command = ["tid1500reader", "--inputDICOM", "findings.dcm", "--outputMetadata", "report.json"]
    said = subprocess.run(command, check=True, capture_output=True, text=True)
    assert not re.search("^[EW]: (?!The VR checker does not support)", said.stdout + said.stderr, re.MULTILINE)
    return json.loads(Path("report.json").read_text())["Measurements"]


def elements(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page.decode())
    return found


def test_the_table_has_the_axes_and_the_type_after_the_first_columns():
    findings = reading_of(chest()).findings
    assert list(findings) == list(FINDING_TYPES) == list(reading_of(chest(), []).findings)
    assert list(findings)[9:] == ["mean_hu", "finding", "long_axis_mm", "short_axis_mm", "type", "image_number"]
    np.testing.assert_allclose(findings[["long_axis_mm", "short_axis_mm"]], [[35, 22.4], [10.4, 6.2]], atol=1)
    assert findings[["finding", "type", "slice", "image_number"]].to_numpy().tolist() == [
        [1, "solid", 15, 16],
        [2, "part_solid", 20, 21],
    ]


@pytest.mark.parametrize(
    ("geometry", "numbering"),
    [*((geometry, "instances") for geometry in STEPS), ("descending", "frames"), ("descending", "none")],
)
def test_the_image_number_is_that_of_the_file_with_most_of_the_lesion(geometry, numbering):
    stored = chest(geometry)
    slices = slices_of(stored)
    for each in slices:
        each.InstanceNumber = None if numbering == "none" else 500 - 3 * each.InstanceNumber
    scan = from_dicom([enhanced(slices)] if numbering == "frames" else slices)
    place = (stored.hu == -300).sum(axis=(1, 2)).argmax()
    upwards = np.linalg.det(stored.affine) > 0
    expected = {
        "instances": slices[place].InstanceNumber,
        "frames": place + 1,
        "none": place + 1 if upwards else len(slices) - place,
    }
    assert reading_of(scan, [NODULE]).findings.image_number.tolist() == [expected[numbering]]


@pytest.mark.parametrize(
    ("geometry", "multi_frame"),
    [*((geometry, False) for geometry in STEPS if geometry != "tilted"), ("descending", True), ("coronal", True)],
)
def test_dcmqi_reads_the_same_voxels_and_numbers(geometry, multi_frame):
    slices = slices_of(chest(geometry))
    reading = reading_of(from_dicom([enhanced(slices)] if multi_frame else slices))
    assert tuple(rendered(reading)) == REPORT_FILES
    values, points = nifti()
    np.testing.assert_array_equal(values, inside(points, MASS) + 2 * inside(points, NODULE))
    assert dcmqi_voxels() == labelled_points("outlines.nii.gz")

    segmentation = pydicom.dcmread("outlines.dcm")
    rows = zip(dcmqi_groups(), segmentation.SegmentSequence, reading.findings.itertuples(), strict=True)
    for (group, segment, finding), words in zip(rows, [("Mass", "Solid"), ("Nodule", "Part-solid")], strict=True):
        assert group["segmentationSOPInstanceUID"] == segmentation.SOPInstanceUID
        assert group["ReferencedSegment"] == segment.SegmentNumber == finding.finding
        assert group["TrackingUniqueIdentifier"] == segment.TrackingUID
        assert group["SourceSeriesForImageSegmentation"] == SERIES
        assert group["Finding"]["CodeMeaning"] == segment.SegmentedPropertyTypeCodeSequence[0].CodeMeaning == words[0]
        assert words[1] in json.dumps(group["qualitativeEvaluations"])
        assert {
            (item["quantity"]["CodeMeaning"], item["units"]["CodeValue"]): float(item["value"])
            for item in group["measurementItems"]
        } == {
            ("Long axis", "mm"): finding.long_axis_mm,
            ("Short axis", "mm"): finding.short_axis_mm,
            ("Diameter", "mm"): finding.diameter_mm,
            ("Volume", "mm3"): finding.volume_mm3,
            ("Mean Attenuation Coefficient", "[hnsf'U]"): finding.mean_hu,
            ("Certainty of Finding", "%"): pytest.approx(100 * finding.probability),
        }


@pytest.mark.parametrize(
    ("geometry", "multi_frame"),
    [("prone", False), ("mirrored", True), ("coronal", False), ("tilted", False), ("tilted", True)],
)
def test_segments_and_axes_lie_on_the_lesions_pixels_of_the_images_that_they_name(geometry, multi_frame):
    stored = chest(geometry)
    slices = slices_of(stored)
    reading = reading_of(from_dicom([enhanced(slices)] if multi_frame else slices))
    rendered(reading)

    def place_of(reference):
        place = [each.SOPInstanceUID for each in slices].index(reference.ReferencedSOPInstanceUID)
        return reference.ReferencedFrameNumber - 1 if multi_frame else place

    segmentation, labels = highdicom.seg.segread("outlines.dcm"), np.zeros(stored.hu.shape, int)
    for groups, pixels in zip(segmentation.PerFrameFunctionalGroupsSequence, segmentation.pixel_array, strict=True):
        place = place_of(groups.DerivationImageSequence[0].SourceImageSequence[0])
        assert groups.PlanePositionSequence[0].ImagePositionPatient == slices[place].ImagePositionPatient
        labels[place] += pixels * groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
    np.testing.assert_array_equal(labels, (stored.hu == 40) + 2 * (stored.hu == -300))

    report = highdicom.sr.srread("findings.dcm")
    (library,) = (item for item in report.ContentSequence if item.name.meaning == "Image Library")
    listed = {item.referenced_sop_instance_uid for item in library.ContentSequence[0].ContentSequence}
    groups = report.content.get_volumetric_roi_measurement_groups()
    for group, finding in zip(groups, reading.findings.itertuples(), strict=True):
        kinds = []
        for measurement in group.get_measurements():
            (mark,) = measurement[0].ContentSequence  # OHIF fails on any other count
            reference = mark.ContentSequence[0].ReferencedSOPSequence[0]
            assert place_of(reference) + 1 == finding.image_number and reference.ReferencedSOPInstanceUID in listed
            ends = np.reshape(mark.GraphicData, (-1, 2))
            column, row = ends.mean(axis=0).astype(int)
            assert labels[place_of(reference), row, column] == finding.finding
            if len(ends) == 2:
                length = np.linalg.norm((ends[1] - ends[0]) * stored.spacing[:2])
                assert length == pytest.approx(measurement.value, abs=0.051)
            kinds.append(mark.GraphicType)
        assert kinds.count("POLYLINE") == (0 if geometry == "coronal" else 2)


def test_a_tilted_scan_keeps_its_shear_in_the_nifti():
    rendered(reading_of(from_dicom(slices_of(chest("tilted")))))
    values, points = nifti()
    np.testing.assert_array_equal(values, inside(points, MASS) + 2 * inside(points, NODULE))
    assert nibabel.load("outlines.nii.gz").header["qform_code"] == 0


def test_the_better_finding_wins_an_overlap_and_none_vanishes():
    astride = (MASS[0] + [16, 0, 0], np.full(3, 4.3), "solid")
    speck = (NODULE[0], np.full(3, 0.3), "calcified")
    rendered(reading_of(from_dicom(slices_of(chest())), [MASS, astride, MASS, speck, speck]))
    values, points = nifti()
    assert np.bincount(values[inside(points, MASS)]).tolist() == [0, inside(points, MASS).sum() - 1, 0, 1]
    np.testing.assert_array_equal(values == 2, inside(points, astride) & ~inside(points, MASS))
    np.testing.assert_allclose([points[values == 3], points[values == 4]], [[MASS[0]], [speck[0]]], atol=1e-3)
    assert np.linalg.norm(points[values == 5] - speck[0]) == pytest.approx(0.8, abs=1e-3)
    assert dcmqi_voxels() == labelled_points("outlines.nii.gz")


def test_hundreds_of_findings_keep_their_numbers_and_the_last_mass_its_pictures():
    scan = chest()
    centres = scan.voxel_to_world([(3 + 4 * i, 3 + 3 * j, 2) for i in range(20) for j in range(15)])
    files = rendered(reading_of(scan, [*((centre, np.full(3, 1.1), "solid") for centre in centres), MASS]))
    assert list(files) == ["report.html", "outlines.nii.gz"]
    values, points = nifti()
    np.testing.assert_allclose(
        [points[values == n].mean(axis=0) for n in range(1, 302)], [*centres, MASS[0]], atol=0.01
    )
    tags = elements(files["report.html"])
    pictured = {attributes["id"] for _, attributes in tags if attributes.get("id", "").startswith("finding-")}
    assert len(pictured) == 30 and {"finding-1", "finding-301"} < pictured
    assert sum(tag == "tr" for tag, _ in tags) == 301 + 2


def test_no_findings_give_an_empty_label_image_and_a_report_without_numbers():
    scan = from_dicom(slices_of(chest()))
    files = rendered(reading_of(scan, []))
    assert set(REPORT_FILES) - set(files) == {"outlines.dcm"} and b"No findings" in files["report.html"]
    values, points = nifti()
    assert not values.any() and len(gzip.decompress(files["outlines.nii.gz"])) == 352 + SIZE.prod()
    np.testing.assert_allclose(points, scan.offsets_from(0).transpose(2, 1, 0, 3), atol=1e-3)
    (group,) = dcmqi_groups()
    assert not group["measurementItems"] and "without findings" in json.dumps(group)
    assert "Image Library" in [item.name.meaning for item in highdicom.sr.srread("findings.dcm").ContentSequence]


def test_the_same_scan_and_model_give_the_same_uids_and_others_do_not():
    def uids(reading):
        files = rendered(reading)
        documents = [pydicom.dcmread(io.BytesIO(files[name])) for name in ("outlines.dcm", "findings.dcm")]
        own = [uid for each in documents for uid in (each.SeriesInstanceUID, each.SOPInstanceUID)]
        own.append(documents[0].SegmentSequence[0].TrackingUID)
        assert len(set(own)) == 5 and all(uid.is_valid for uid in own)
        return set(own), [item.value for each in documents for item in each.iterall() if item.VR == "UI"]

    scan = from_dicom(slices_of(chest()))
    first = uids(reading_of(scan))
    assert uids(reading_of(read_scan("in"))) == first
    moved = reading_of(scan, [MASS, (NODULE[0] + [0.8, 0, 0], *NODULE[1:])])
    on_another_processor = reading_of(scan).findings.assign(probability=lambda rows: rows.probability - 1e-4)
    assert uids(replace(moved, findings=on_another_processor)) == first
    others = [
        reading_of(scan, model="model-2"),
        reading_of(scan, [MASS]),
        reading_of(scan, [MASS, (NODULE[0] + [3, 0, 0], *NODULE[1:])]),
        reading_of(replace(scan, hu=scan.hu + np.int16(1))),
        replace(reading_of(scan), threshold=0.4),
        reading_of(from_dicom(slices_of(chest(), "1.2.3"))),
    ]
    assert not any(uids(other)[0] & first[0] for other in others)


@pytest.mark.parametrize(
    ("character_set", "text"),
    [("ISO_IR 100", "Müller"), ("ISO_IR 144", "Иванов"), (["", "ISO 2022 IR 87"], "山田"), ("GB18030", "王")],
)
def test_header_text_survives_in_any_character_set(character_set, text):
    slices, procedure = slices_of(chest()), pydicom.Dataset()
    procedure.CodeValue, procedure.CodingSchemeDesignator, procedure.CodeMeaning = "1", "99TEST", text
    for each in slices:
        each.SpecificCharacterSet, each.ProcedureCodeSequence = character_set, [procedure]
        each.PatientName, each.StudyDescription, each.AccessionNumber = f"{text}^A", text, text
    files = rendered(reading_of(from_dicom(slices)))
    assert f"Accession number {text}" in files["report.html"].decode()
    for document in map(pydicom.dcmread, ["outlines.dcm", "findings.dcm"]):
        assert document.SpecificCharacterSet == "ISO_IR 192" and document.PatientName == f"{text}^A"
        assert document.StudyDescription == document.ProcedureCodeSequence[0].CodeMeaning == text


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [pydicom.uid.CTImageStorage, pydicom.uid.SecondaryCaptureImageStorage])
def test_de_identified_headers_give_both_files_in_one_study_and_quote_nothing(kind, caplog):
    slices = slices_of(chest())
    for each in slices:
        del each.StudyInstanceUID, each.SliceThickness
        each.SOPClassUID, each.PatientName, each.StudyID = kind, PATIENT, PATIENT * 3
        each.PatientSex, each.PatientBirthDate, each.StudyDate, each.StudyTime = "U", "00000000", "20010230", "none"
        each[0x00101030] = pydicom.DataElement("PatientWeight", "DS", "removed", already_converted=True)
    reading = reading_of(from_dicom(slices))
    caplog.clear()
    with warnings.catch_warnings(record=True, action="always") as warned, caplog.at_level(logging.INFO):
        rendered(reading)
    assert not warned and PATIENT not in caplog.text
    assert dcmqi_voxels() == labelled_points("outlines.nii.gz")
    report, segmentation = map(pydicom.dcmread, ["findings.dcm", "outlines.dcm"])
    assert report.StudyInstanceUID == segmentation.StudyInstanceUID and report.PatientID == PATIENT
    assert len(dcmqi_groups()) == 2
    assert report.StudyDate == report.PatientSex == ""


def test_images_that_share_a_uid_cost_only_the_dicom_files():
    slices = slices_of(chest())
    for each in slices:
        each.SOPInstanceUID = SERIES
    files, (fault,) = render_reports(reading_of(from_dicom(slices)))
    assert list(files) == ["report.html", "outlines.nii.gz"] and "findings.dcm" in fault and SERIES not in fault


def test_the_page_names_the_study_and_the_images_and_runs_and_fetches_nothing():
    slices = slices_of(chest("descending"))
    for each in slices:
        each.StudyDate, each.AccessionNumber, each.SeriesDescription = "20240131", "<script>1", "<img src=x>"
    reading = reading_of(from_dicom(slices))
    page = rendered(replace(reading, scores=pd.concat([reading.scores] * 4)))["report.html"]
    text = " ".join(re.sub("<[^>]*>", "", page.decode()).split())
    for words in ("2024-01-31", "&lt;script&gt;1", "8 candidates", "solid mass · image 16", "solid nodule · image 11"):
        assert words in text
    assert PATIENT not in text and not {"script", "img"} & {tag for tag, _ in elements(page)}
    assert all(attributes.get("href", "#").startswith(("data:", "#")) for _, attributes in elements(page))


@pytest.mark.parametrize("geometry", ["ascending", "tilted"])
def test_each_picture_outlines_the_lesions_pixels_within_its_field_and_head_up(geometry):
    tags = elements(rendered(reading_of(chest(geometry), [MASS]))["report.html"])
    pictures = [
        [attributes for _, attributes in tags[place - 1 : place + 3]]
        for place, (tag, _) in enumerate(tags)
        if tag == "g"
    ]
    assert [svg["aria-label"] for svg, *_ in pictures][1:5] == ["Mediastinal window", "Axial", "Coronal", "Sagittal"]
    for (svg, group, image, path), across in zip(pictures[:5], [2, 2, 2, 1, 0], strict=True):
        grey = np.asarray(Image.open(io.BytesIO(base64.b64decode(image["href"].split(",")[1]))))
        bright = np.argwhere(grey > (150 if svg["aria-label"] != "Mediastinal window" else 64))[:, ::-1]
        bright = bright + np.array([float(image["x"]), float(image["y"])])
        corners = np.array(re.findall(r"M(\S+) ([-\d.]+)", path["d"]), float)
        np.testing.assert_allclose(
            [corners.min(axis=0), corners.max(axis=0)], [bright.min(axis=0), bright.max(axis=0) + 1]
        )
        matrix = np.array(group["transform"][7:-1].split(), float).reshape(3, 2)
        drawn = corners @ matrix[:2] + matrix[2]
        assert drawn.min() > 0 and drawn.max() < float(svg["viewbox"].split()[2])
        np.testing.assert_allclose(np.ptp(drawn, axis=0), 2 * np.delete(MASS[1], across), atol=2.5)
        assert matrix[0, 0] > 0 and (matrix[1, 1] > 0) == (across == 2)


def test_mfmpfs_levels_are_shown_for_what_it_decided_and_not_for_a_mass():
    names = ["slice/gabor/axial/0", "perspective/gabor/axial", "volume/gabor", "final"]
    decisions = pd.DataFrame([[np.nan] * 4, [0, np.log(3), -np.log(3), np.log(9)]], columns=names)
    page = rendered(replace(reading_of(chest()), decisions=decisions))["report.html"].decode()
    mass, nodule = re.sub('href="[^"]*"', "", page).split('<section id="finding-')[1:]
    assert "gabor" not in mass and "nan%" not in mass
    assert all(share in nodule for share in ("gabor", "50.0%", "75.0%", "25.0%", "90.0%"))
