"""From marks to findings: merging by outlines, masses, and scans with very many nodules."""

import sys
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from processes import run
from scipy.spatial.distance import cdist

import lungfusion
from lungfusion.candidates.matching import hits
from lungfusion.datasets.phantom import make_phantom
from lungfusion.detection.merging import merge_marks
from lungfusion.findings.outline import measure_outline
from lungfusion.scans.scan import Scan, Volume
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import XYZ

GRID = Scan(np.zeros((50, 50, 50), np.int16), np.diag([2.0, 2, 2, 1]))


def ball(centre, diameter):
    region = GRID.around(centre, diameter / 2)
    return measure_outline(
        GRID, Volume(1.0 * (np.linalg.norm(region.offsets_from(centre), axis=-1) < diameter / 2), region.affine)
    )


def merged(points, logits, diameters, masses=()):
    """With a threshold of zero, and a ball around each point as its outline."""
    points, logits = np.array(points, float), np.array(logits, float)
    is_finding = (logits > 0) | np.isin(np.arange(len(logits)), masses)
    known = {row: ball(points[row], diameters[row]) for row in masses}
    return merge_marks(
        points, logits, is_finding, known, lambda rows: [ball(points[row], diameters[row]) for row in rows]
    )


def test_marks_on_one_lesion_are_one_finding_and_its_neighbour_is_another():
    points = [[50, 50, 50], [57, 50, 50], [50, 61, 50], [50, 42, 66], [50, 45, 50], [90, 90, 90], [92, 90, 90]]
    reported, findings = merged(points, [3, 2, 1, 1, -1, -2, -3], [20, 6, 22, 6, 6, 6, 6])
    assert reported == {0: 3, 3: 1, 5: -2} and set(findings) == {0, 3}


def test_a_larger_blob_that_scores_lower_deletes_nothing():
    reported, findings = merged([[50, 50, 50], [58, 50, 50]], [-0.5, 0.3], [24, 6])
    assert set(findings) == {1} and reported[1] == 0.3


def test_a_mass_stands_for_the_marks_on_it_and_takes_their_best_score():
    reported, findings = merged([[70, 50, 50], [30, 50, 50], [50, 50, 50]], [5, 1, -1], [8, 8, 60], masses=[2])
    assert reported == {2: 5} and findings[2].diameter_mm == pytest.approx(60, abs=1)


@given(st.integers(0, 2**32 - 1))
def test_a_finding_that_scores_as_high_stands_for_every_mark_above_the_threshold(seed):
    rng = np.random.default_rng(seed)
    points, logits, diameters = rng.uniform(25, 70, (16, 3)), rng.normal(0.5, 1, 16), rng.choice([5, 9, 14, 28], 16)
    reported, findings = merged(points, logits, diameters)
    rows = list(findings)
    touching = cdist(points, points[rows]) < (diameters[:, None] + diameters[rows]) / 2
    stands_for = touching & (np.array([reported[row] for row in rows]) >= logits[:, None])
    assert stands_for.any(axis=1)[logits > 0].all()
    assert {row for row, logit in reported.items() if logit > 0} == set(findings)


@pytest.mark.parametrize("index", range(2))
def test_a_mass_is_one_finding_with_its_size_and_its_label(index):
    scan, lesions = make_phantom(21, index, mass=True)
    write_volume_file(Path("chest.mha"), scan)
    findings, mass = lungfusion.predict("chest.mha", output="out").findings, lesions[-1:]
    (found,) = findings[hits(findings[XYZ].to_numpy(), mass)[:, 0]].itertuples()
    assert found.diameter_mm == pytest.approx(mass.diameter_mm.item(), rel=0.15)
    labels = nibabel.load("out/chest/outlines.nii.gz")
    voxels = np.argwhere(np.asarray(labels.dataobj) == found.finding)
    centre = nibabel.affines.apply_affine(labels.affine, voxels).mean(axis=0) * [-1, -1, 1]
    assert np.linalg.norm(centre - mass[XYZ].to_numpy()) < 5


def test_the_search_goes_on_while_it_keeps_finding_nodules(phantom):
    scan, rng, centres = replace(phantom[0], hu=phantom[0].hu.copy()), np.random.default_rng(0), []
    low, high = scan.bounds()
    for point in rng.uniform(low + 20, high - 20, (20_000, 3)):
        if scan.around(point, 4.5).hu.mean() > -950 and scan.around(point, 4.5).hu.max() < -600:
            region = scan.around(point, 4)
            region.hu[np.linalg.norm(region.offsets_from(point), axis=-1) < 3] = 20
            centres.append(point)
        if len(centres) == 110:
            break
    detector = lungfusion.load_model()
    detector = detector.with_settings(scoring=replace(detector.manifest.scoring, candidates_per_scan=50))
    truth = pd.DataFrame(centres, columns=XYZ).assign(diameter_mm=6.0)
    assert hits(detector.detect(scan).findings[XYZ].to_numpy(), truth).any(axis=0).sum() > 95


def test_the_outliner_is_no_detector(cli, phantom):
    write_volume_file(Path("chest.mha"), phantom[0])
    assert "finds no nodules itself" in cli("predict", "chest.mha", "-m", "lesion_seg", "-o", "out").error()


@pytest.mark.parametrize(
    ("name", "centre", "diameter_mm"),
    [
        ("cancer_scans/Lung_Dx-A0001.nii.gz", [40, 199, -210], 67),
        pytest.param("cancer_scans/ACRIN-042.nii.gz", [-40, -20, -138], 45, marks=pytest.mark.slow),
        pytest.param("lidc/LIDC-IDRI-0008", [70, 40, -140], None, marks=pytest.mark.slow),
    ],
)
def test_a_real_mass_is_one_finding(real_data, name, centre, diameter_mm):
    findings = lungfusion.predict(real_data / name).findings
    (mass,) = findings[findings.long_axis_mm > 30].itertuples()
    assert np.linalg.norm([mass.coordX, mass.coordY, mass.coordZ] - np.array(centre)) < 20
    if diameter_mm:  # nobody has measured the one in LIDC-IDRI
        assert mass.diameter_mm == pytest.approx(diameter_mm, rel=0.3)


def test_a_signal_is_handled_after_detectors_were_freed():
    script = """
import gc, signal, lungfusion
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
for _ in range(2):
    lungfusion.load_model()
    gc.collect()
signal.raise_signal(signal.SIGUSR1)
"""
    assert "handled" in run(sys.executable, "-c", script)
