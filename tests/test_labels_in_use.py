"""Outlines, all the way to training and to figures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK
from dicom_files import write
from label_files import DATA, itk_image, outlines, places, save_dcmqi, save_itk, save_plastimatch
from processes import new_project, run

from lungfusion.datasets.phantom import make_outlined_phantom
from lungfusion.datasets.prepare import prepare
from lungfusion.datasets.settings import Source
from lungfusion.datasets.store import open_store

pytestmark = pytest.mark.slow


def painted(lesions, scan):
    values = np.zeros(scan.hu.shape, np.uint8)
    for number, lesion in enumerate(lesions, start=1):
        values[tuple(np.rint(scan.world_to_voxel(lesion.points)).astype(int).T[::-1])] = number
    return values


def decathlon(folder, count):
    """Returns the number of lesions, of which one is a mass."""
    drawn = 0
    for index in range(count):
        scan, _, lesions = make_outlined_phantom(21, index, mass=index == 0)
        save_itk(itk_image(scan.hu, scan), folder / f"imagesTr/lung_{index}.nii.gz")
        save_itk(itk_image(painted(lesions, scan), scan), folder / f"labelsTr/lung_{index}.nii.gz")
        drawn += len(lesions)
    return drawn


def test_masks_alone_train_lesion_seg(tmp_path):
    drawn = decathlon(tmp_path / "raw", 10)
    tiny = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 4, "val_steps": 1}
    sources = [{"kind": "points", "found_per_scan": 20}]
    project = new_project(
        tmp_path / "project", recipe="own", data=str(tmp_path / "raw"), sources=sources, lesion_seg=tiny
    )
    run("dvc", "repro", "train@lesion_seg", cwd=project)
    store = open_store(project / "outputs/store")
    assert len(store.lesions) == len(store.nodules) == drawn and store.candidates.centred.sum() == drawn - 1
    assert list(project.glob("outputs/lesion_seg/training/*/**/model.pt"))


def test_masks_give_outline_errors_and_corrected_findings_come_back(cli):
    drawn = decathlon(DATA, 1)
    assert cli("evaluate", DATA, "-o", "drawn").status == 0
    figures = json.loads(Path("drawn/metrics.json").read_text())
    assert figures["lesions"] == drawn and figures["outlined"] == figures["found"] > 0 and 0.6 < figures["dice"] < 0.99

    shutil.rmtree(DATA / "labelsTr")
    assert cli("predict", DATA / "imagesTr", "-o", "out").status == 0
    shutil.copytree("out", DATA / "corrections")
    findings = pd.read_csv("out/findings.csv")
    findings[:-1].to_csv(DATA / "corrections/findings.csv", index=False)
    assert cli("evaluate", DATA, "-o", "corrected").status == 0
    figures = json.loads(Path("corrected/metrics.json").read_text())
    assert (figures["found"], figures["false_findings"], figures["dice"]) == (len(findings) - 1, 1, 1)


def test_lidcs_outlines_come_back_from_dcmqi_and_plastimatch_on_a_real_series(real_data):
    images = [pydicom.dcmread(path) for path in (real_data / "lidc/LIDC-IDRI-0003").glob("*.dcm")]
    for image in images:  # plastimatch reads no JPEG-LS
        image.decompress(generate_instance_uid=False)
    series = write(images, DATA / "ct")
    shutil.copy(next((real_data / "lidc/LIDC-IDRI-0003").glob("*.xml")), DATA)
    prepare(DATA, [Source(kind="lidc", candidates="marks", min_readers=2)], Path("store"), workers=1)
    store = open_store("store")
    scan, lesions = store.scan(0), [store.lesion(row) for row in store.lesions.index]
    values = painted(lesions, scan)
    pieces = SimpleITK.ConnectedComponent(itk_image(values > 0, scan), True)
    numbers = SimpleITK.GetArrayFromImage(SimpleITK.RelabelComponent(pieces))
    expected = [places(scan.voxel_to_world(np.argwhere(numbers == n + 1)[:, ::-1])) for n in range(numbers.max())]
    assert len(expected) >= 3
    save_dcmqi(values, scan, series, DATA / "drawn.dcm")
    assert outlines() == expected
    save_plastimatch({"GTV": values > 0}, scan, series, DATA / "drawn.dcm")
    assert outlines() == expected
