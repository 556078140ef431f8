"""What `predict` wrote, after a reader has changed one of its three forms. It found the large and the small lesion."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import slicerio
from dicom_files import SERIES
from label_files import (
    DATA,
    LARGE,
    SMALL,
    STEPS,
    THIRD,
    dicom_chest,
    inside,
    itk_image,
    markup,
    opened,
    outlines,
    places,
    save_dcmqi,
    save_highdicom,
    save_itk,
    save_markups,
    truth,
)

from lungfusion.errors import InputError
from lungfusion.findings.outline import measure_outline
from lungfusion.findings.reading import SCORE_COLUMNS, Reading, describe_findings
from lungfusion.reports.files import render_reports
from lungfusion.scans.reader import read_scan
from lungfusion.scans.scan import Volume
from lungfusion.tables import XYZ, write_table

OUT = DATA / "corrections"
OWN, TABLE = OUT / SERIES, OUT / "findings.csv"
SHRUNK = (LARGE[0], LARGE[1] * 0.7)


def predicted(geometry="ascending"):
    drawn_on, images = dicom_chest(geometry)
    scan = read_scan(DATA / "ct")
    found = [
        measure_outline(scan, Volume(inside(scan, lesion).astype(np.float32), scan.affine), kind)
        for lesion, kind in ((LARGE, "solid"), (SMALL, "ground_glass"))
    ]
    marks = pd.DataFrame([(SERIES, *lesion[0] + 1, 0.9) for lesion in (LARGE, SMALL)], columns=SCORE_COLUMNS)
    findings = describe_findings(marks, found, scan, None)
    files, _ = render_reports(Reading(scan, None, "1", 0.5, marks, findings, found, pd.DataFrame({"final": [1, 1]})))
    OWN.mkdir(parents=True)
    for name, content in files.items():
        (OWN / name).write_bytes(content)
    write_table(TABLE, findings)
    write_table(OUT / "scores.csv", marks)
    (OUT / "scans.csv").write_text(f"seriesuid,findings\n{SERIES},2\n")
    return drawn_on, images


def keep_rows(*rows, added=()):
    new = pd.DataFrame([[SERIES, *lesion[0]] for lesion in added], columns=["seriesuid", *XYZ])
    pd.concat([pd.read_csv(TABLE).iloc[list(rows)], new]).to_csv(TABLE, index=False, sep=";", decimal=",")


@pytest.mark.slow
@pytest.mark.parametrize("geometry", STEPS)
def test_each_output_alone_gives_the_findings(geometry):
    scan, _ = predicted(geometry)
    store, lesions = opened()
    assert [(places(each.points), each.type) for each in lesions] == list(
        zip(truth(scan, LARGE, SMALL), ["solid", "ground_glass"], strict=True)
    )
    assert len(store.nodules) == 2 and not store.left_out
    OUT.rename("out")
    for name in ("outlines.nii.gz", "outlines.dcm"):
        shutil.rmtree(DATA / "masks", ignore_errors=True)
        (DATA / "masks/ct").mkdir(parents=True)
        shutil.copy(Path("out", SERIES, name), DATA / "masks/ct")
        assert outlines() == truth(scan, LARGE, SMALL)


def test_rows_that_are_deleted_added_or_moved_overrule_the_outlines():
    scan, _ = predicted()
    table = pd.read_csv(TABLE)
    keep_rows(1, added=[THIRD])
    store, lesions = opened()
    assert [places(each.points) for each in lesions] == truth(scan, SMALL) and store.nodules.sized.tolist() == [1, 0]
    np.testing.assert_allclose(store.nodules[XYZ], [SMALL[0], THIRD[0]], atol=0.3)

    table.loc[0, XYZ] = THIRD[0]
    table.assign(**{"class": [1, 0]}).to_csv(TABLE)
    store, lesions = opened()
    assert not lesions and store.nodules[XYZ].to_numpy().tolist() == [THIRD[0].tolist()]
    table[:0].to_csv(TABLE)
    assert opened()[0].nodules.empty
    table.assign(seriesuid=1.2).to_csv(TABLE)
    with pytest.raises(InputError, match="row 2 names no scan"):
        opened()


def test_findings_csv_may_be_copied_to_labels_csv():
    scan, _ = predicted()
    keep_rows(1, added=[THIRD])
    OUT.rename("out")
    shutil.copy("out/findings.csv", DATA / "labels.csv")
    assert opened()[0].nodules.type.tolist() == [2, -1]
    (DATA / "masks").mkdir()
    shutil.copy(Path("out", SERIES, "outlines.nii.gz"), DATA / "masks" / f"{SERIES}.nii.gz")
    assert outlines() == truth(scan, SMALL)


@pytest.mark.parametrize("viewer", ["ITK", "nibabel", "Slicer", "dcmqi"])
def test_outlines_that_a_viewer_saved_overrule_the_rows(viewer):
    scan, _ = predicted()
    values = (inside(scan, SHRUNK) + 2 * inside(scan, THIRD)).astype(np.uint8)
    if viewer == "ITK":
        save_itk(itk_image(values, scan), OWN / "outlines.nii.gz")
    elif viewer == "nibabel":
        (OWN / "outlines.dcm").unlink()
        image = nibabel.load(OWN / "outlines.nii.gz")
        nibabel.save(nibabel.Nifti1Image(values.T, image.affine, image.header), OWN / "outlines.nii.gz")
    elif viewer == "Slicer":
        segmentation = slicerio.create_segmentation(scan.size, scan.affine)
        slicerio.add_segment(segmentation, values.T > 0, {"name": "Segment_1"})
        slicerio.write_segmentation(str(OWN / "outlines.nii.gz.seg.nrrd"), segmentation)
    else:
        save_dcmqi(values, scan, DATA / "ct", OWN / "outlines.dcm")
    store, lesions = opened()
    assert [places(each.points) for each in lesions] == truth(scan, SHRUNK, THIRD)
    assert [each.type for each in lesions] == ["solid", None]
    np.testing.assert_allclose(store.nodules.diameter_mm, [each.diameter_mm for each in lesions])


def test_a_segmentation_that_a_script_changed_overrules_the_label_image():
    scan, _ = predicted()
    segmentation = pydicom.dcmread(OWN / "outlines.dcm")
    frames = segmentation.PerFrameFunctionalGroupsSequence
    is_kept = [frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber == 2 for frame in frames]
    bits = pydicom.pixels.unpack_bits(segmentation.PixelData)[: len(frames) * scan.hu[0].size].reshape(len(frames), -1)
    segmentation.PixelData = pydicom.pixels.pack_bits((bits * np.array(is_kept)[:, None]).ravel())
    segmentation.save_as(OWN / "outlines.dcm")
    assert outlines() == truth(scan, SMALL) and len(opened()[0].nodules) == 1


def test_a_deleted_row_and_a_repainted_outline_both_count_or_the_run_stops():
    scan, _ = predicted()
    keep_rows(0)
    save_itk(itk_image((inside(scan, SHRUNK) + 2 * inside(scan, SMALL)).astype("u1"), scan), OWN / "outlines.nii.gz")
    assert outlines() == truth(scan, SHRUNK)
    (OWN / "outlines.dcm").unlink()
    with pytest.raises(InputError, match="still has label 2"):
        opened()


def test_a_new_file_must_say_whether_it_adds_or_replaces():
    scan, images = predicted()
    save_highdicom({"Segment 1": inside(scan, THIRD)}, images, OWN / "download.dcm")
    with pytest.raises(InputError, match="lacks some of the findings"):
        opened()
    (OWN / "download.dcm").rename(OWN / "added.dcm")
    assert outlines() == truth(scan, LARGE, SMALL, THIRD)
    (OWN / "added.dcm").rename(OWN / "outlines 2.dcm")
    assert outlines() == truth(scan, THIRD)
    save_highdicom({"calcified": inside(scan, SHRUNK, SMALL)}, images, OWN / "download.dcm")
    with pytest.raises(InputError, match="both saved by a viewer"):
        opened()
    (OWN / "outlines 2.dcm").unlink()
    save_markups(OWN / "F.mrk.json", markup("Fiducial", [THIRD[0], SMALL[0]]))
    assert outlines() == truth(scan, SHRUNK, SMALL) and opened()[0].nodules.type.tolist() == [3, 3, -1]


def test_outputs_that_nobody_has_checked_are_no_labels():
    predicted()
    OUT.rename(DATA / "out")
    with pytest.raises(InputError, match="no label names"):
        opened()
    (DATA / "patients.csv").write_text(SERIES)
    store, lesions = opened()
    assert not lesions and store.nodules.empty
    assert store.left_out == ("out: holds predict's outputs, which are labels only in corrections/",)

    shutil.copy(DATA / "out" / SERIES / "outlines.dcm", DATA / "ct/from_the_pacs")
    with pytest.raises(InputError, match="is as lungfusion wrote it"):
        opened()
    save_markups(DATA / "F.mrk.json", markup("Fiducial", [THIRD[0]]))
    assert len(opened()[0].nodules) == 1
