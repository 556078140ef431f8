"""Outlines: their measurements, their way into the store, and the search and rounds around the networks."""

import hashlib
import json
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import raw_data
import torch
from lidc_files import nodule, reading, square
from scipy import ndimage
from scipy.spatial.transform import Rotation

from lungfusion.candidates.lungs import Lungs
from lungfusion.candidates.matching import hits
from lungfusion.datasets.donors import mass_donor
from lungfusion.datasets.hosts import load_host
from lungfusion.datasets.implants import Implant, implant_in
from lungfusion.datasets.phantom import make_phantom
from lungfusion.datasets.prepare import prepare
from lungfusion.datasets.settings import Source
from lungfusion.datasets.store import open_store
from lungfusion.detection.outliner import Outliner
from lungfusion.errors import InputError
from lungfusion.findings.outline import measure_outline
from lungfusion.networks.lesion_seg import LesionSeg
from lungfusion.scans.lesion import volume_of
from lungfusion.scans.lesion_grids import CUBE_SHAPE, split_answer
from lungfusion.scans.resampling import grid_at, resample
from lungfusion.scans.scan import Scan, Volume
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import XYZ


def lung(spacing=(0.7, 0.7, 1.0), size=(150, 150, 100)):
    grid = grid_at(np.zeros(3), np.diag(spacing), size)
    return Scan(np.full(grid.values.shape, -850, np.int16), grid.affine)


def with_ball(scan, centre, diameter):
    depth = diameter / 2 - np.linalg.norm(scan.offsets_from(centre), axis=-1)
    return replace(scan, hu=np.maximum(scan.hu, -850 + 890 * np.clip(0.5 + depth, 0, 1)).astype(np.int16))


def stored(folder, **source):
    prepare(Path(folder), [Source(**source)], Path("store"), workers=1)
    return open_store("store")


@pytest.mark.parametrize("thickness", [1.0, 5.0])
def test_a_turned_ellipsoid_has_its_known_axes_and_volume(thickness):
    scan, turn = lung((0.7, 0.7, thickness), (80, 80, 41)), Rotation.from_euler("z", 30, degrees=True).as_matrix()
    centre, radii = np.array([3.0, -2, 5]), np.array([15, 8, 11])
    grid = grid_at(centre, 0.5 * np.eye(3), [70] * 3)
    inside = np.linalg.norm(grid.offsets_from(centre) @ turn / radii, axis=-1) < 1
    outline = measure_outline(scan, replace(grid, values=inside.astype(np.float32)))
    assert outline.volume_mm3 == pytest.approx(4 / 3 * np.pi * radii.prod(), rel=0.01)
    assert volume_of(outline.mask) == pytest.approx(outline.volume_mm3, rel=0.08)
    assert (outline.long_axis_mm, outline.short_axis_mm) == pytest.approx((30, 16), abs=0.7)
    assert abs(np.diff(outline.long_axis, axis=0)[0] @ turn[:, 0]) == pytest.approx(30, abs=0.7)
    assert scan.voxel_to_world([0, 0, outline.slice])[2] == outline.long_axis[0, 2] == 5
    np.testing.assert_allclose(outline.centre, centre, atol=0.05)


def test_a_ring_is_centred_in_its_wall_and_a_speck_has_a_voxel():
    scan = lung((1, 1, 5), (41, 41, 9))
    distance = np.linalg.norm(scan.offsets_from(np.zeros(3)), axis=-1)
    ring = measure_outline(scan, Volume(((distance > 8) & (distance < 12)).astype(np.float32), scan.affine))
    assert 8 < np.linalg.norm(ring.centre) < 12
    speck = grid_at(np.array([0, 0, 2.5]), 0.3 * np.eye(3), [1, 1, 1])
    assert measure_outline(scan, replace(speck, values=np.ones((1, 1, 1), np.float32))).mask.values.any()


@pytest.mark.parametrize("pitch", [0.5, 2.0, 3.0])
def test_resampling_keeps_a_balls_place_and_volume(pitch):
    scan = with_ball(lung((0.5, 0.5, 0.5), (60, 60, 60)), [1, -2, 0.5], 16)
    grid = grid_at(np.zeros(3), pitch * np.eye(3), [round(36 / pitch)] * 3)
    shares = resample(Volume((scan.hu + 850) / 890, scan.affine), grid)
    assert volume_of(shares) == pytest.approx(np.pi / 6 * 16**3, rel=0.01)
    np.testing.assert_allclose(
        grid.voxel_to_world(ndimage.center_of_mass(shares.values)[::-1]), [1, -2, 0.5], atol=0.05
    )


def by_density(cubes):
    """In place of the outlining network: whatever is dense."""
    return torch.cat(
        [(cubes[:, 0].flatten(1) + 405) / 110, torch.tensor([[1.0, 0, 0, 0, 9]]).expand(len(cubes), -1)], 1
    )


def test_a_point_on_the_rim_gives_the_whole_lesion_and_not_its_neighbour():
    scan = with_ball(with_ball(lung(), [0, 0, 0], 28), [22, 0, 0], 6)
    points, rough = np.array([[-13, 0, 0], [22, 0, 0]]), np.array([4, 4])
    large, small = Outliner(by_density, by_density).outline(scan, points, rough)
    assert (large.diameter_mm, small.diameter_mm) == pytest.approx((28, 6), abs=0.5)
    np.testing.assert_allclose([large.centre, small.centre], [[0, 0, 0], [22, 0, 0]], atol=0.3)


def test_a_mass_is_reported_once_and_only_beside_a_lung():
    scan = lung((2, 2, 2), (150, 100, 80))
    left = Volume(scan.offsets_from(np.zeros(3))[..., 0] > 0, scan.affine)
    for centre, diameter in (([60, 10, 0], 70), ([-70, 0, 0], 50), ([60, -70, 0], 15)):
        scan = with_ball(scan, centre, diameter)
    (mass,) = Outliner(lambda hu: (hu + 405) / 50, by_density).find_masses(scan, Lungs(left, None))
    assert mass.diameter_mm == pytest.approx(70, rel=0.03) and mass.confidence > 0.9
    np.testing.assert_allclose(mass.centre, [60, 10, 0], atol=1)


def test_the_networks_script_and_answer_for_every_voxel():
    network, cubes = LesionSeg([4, 4, 4], [4, 4, 4]).eval(), torch.rand(2, *CUBE_SHAPE) + 0.5
    chest = 500 * torch.randn(1, 1, 16, 24, 32)
    torch.testing.assert_close(torch.jit.script(network)(chest), network(chest))
    assert network(chest).shape == chest.shape
    assert [part.shape for part in split_answer(network.outline(cubes))] == [(2, 32, 32, 32), (2, 4), (2,)]


def rated(outline, texture, calcification=6):
    ratings = f"<calcification>{calcification}</calcification><texture>{texture}</texture>"
    return nodule(f"<characteristics>{ratings}</characteristics>", *outline)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_crop_gets_the_voxels_that_half_of_lidcs_readers_enclose(direction):
    """Squares of 5, 7, 9 and 11 pixels a side: two of the four readers enclose 9 x 9, less a hole of 3 x 3."""
    hole = square(40, 30, 1, z=4, included=False)
    sessions = [
        rated([square(40, 30, reach, z=4), hole], texture) for reach, texture in ((3, 1), (4, 1), (5, 2), (6, 3))
    ]
    Path("crops").mkdir()
    Path("a.xml").write_text(reading("1.2", *sessions))
    with tarfile.open("crops/xml.tar", "w") as tar:
        tar.add("a.xml")
    with zipfile.ZipFile("crops/headers.zip", "w") as headers:
        axes = f"{direction} 0 0 0 {direction} 0 0 0 1"
        headers.writestr("1.2.mhd", f"TransformMatrix = {axes}\nOffset = 100 200 0\nElementSpacing = 0.5 0.5 2\n")
    centre = np.array([100 + 20 * direction, 200 + 15 * direction, 4])
    grid = grid_at(centre, np.diag([0.5, 0.5, 2]), [31, 31, 7])
    write_volume_file(Path("crops/a.nii.gz"), with_ball(Scan(np.full((7, 31, 31), -850), grid.affine), centre, 5))
    row = {"file": "a.nii.gz", "patient_id": "p", "seriesuid": "1.2", "diameter_mm": 5} | dict(
        zip(XYZ, centre, strict=True)
    )
    pd.DataFrame([row]).to_csv("crops/cubes.csv", index=False)

    lesion = stored("crops", kind="crops", readings={"xml": "xml.tar", "headers": "headers.zip"}).lesion(0)
    assert lesion.mask.values.shape == (1, 9, 9) and lesion.mask.values.sum() == 81 - 9
    assert lesion.type == "ground_glass"
    np.testing.assert_allclose(lesion.centre, centre, atol=1e-4)


def test_lidcs_scans_get_outlines_and_an_unmarked_mass_is_no_background():
    truth = raw_data.lidc(Path("lidc"), 1)
    centre = make_phantom(3, 0)[0].upright().voxel_to_world([60, 80, 30]).tolist()
    store = stored(
        "lidc", kind="lidc", unmarked=[{"patient_id": "LIDC-IDRI-0000", "centre": centre, "diameter_mm": 60}]
    )
    assert [store.lesion(row).mask.values.sum() for row in store.lesions.index] == [11 * 11] * len(truth)
    near = store.candidates[np.linalg.norm(store.candidates[XYZ] - centre, axis=1) < 30]
    assert len(near) and not (near.trained & (near["class"] == 0)).any()


def test_a_teams_masks_are_outlines_and_not_scans():
    raw_data.own(Path("own"), 2)
    scan = make_phantom(4, 0)[0]
    labels = np.zeros(scan.hu.shape, np.uint8)
    labels[10:14, 20:25, 30:36], labels[14:16, 20:25, 30:36], labels[30:32, 40:42, 40:42] = 1, 7, 1
    Path("own/masks").mkdir()
    write_volume_file(Path("own/masks/phantom-4-0.nii.gz"), Volume(labels, scan.affine))
    store = stored("own", kind="points")
    lesions = [store.lesion(row) for row in store.lesions.index]
    assert len(store.volumes) == 2 and not store.can_train_outlines
    by_size = {int(lesion.mask.values.sum()): lesion for lesion in lesions}
    assert sorted(by_size) == [8, 60, 120]
    np.testing.assert_allclose(by_size[120].centre, scan.voxel_to_world([32.5, 22, 11.5]), atol=1e-3)

    write_volume_file(Path("own/masks/phantom-4-0.nii.gz"), Volume(labels, np.eye(4)))
    with pytest.raises(InputError, match="scan's own grid"):
        stored("own", kind="points")
    Path("own/masks/phantom-4-0.nii.gz").rename("own/masks/other.nii.gz")
    with pytest.raises(InputError, match="names no scan"):
        stored("own", kind="points")


@pytest.fixture
def phantoms():
    Path("phantoms.yaml").write_text("patients: 2\nmasses: 0.5\n")
    return stored("phantoms.yaml", kind="phantoms")


def test_a_phantoms_mass_is_outlined_and_is_neither_a_nodule_nor_a_negative(phantoms):
    (row,) = phantoms.lesions.index[phantoms.lesions.diameter_mm > 30]
    mass, scan = phantoms.lesion(row), phantoms.scan(1)
    assert np.percentile(resample(scan, mass.mask).values[mass.mask.values], 10) > -200
    assert phantoms.nodules.diameter_mm.max() < 30 and hits(mass.points, phantoms.excluded).all()
    negatives = phantoms.candidates.query("volume == 1 and trained and `class` == 0")
    assert not hits(negatives[XYZ].to_numpy(), phantoms.excluded).any()


def test_an_implant_fills_the_lung_and_ends_at_its_wall(phantoms):
    host, donor = load_host(phantoms, 0), mass_donor(phantoms, phantoms.lesions.diameter_mm.idxmax())
    before = host.pyramid.scan
    after = replace(before, hu=before.hu.copy())
    shares = implant_in(after, Implant(donor, host.sites["wall"][0], np.eye(3), fill_hu=40), host)
    was, now = (resample(scan, shares).values[shares.values > 0.9] for scan in (before, after))
    assert 0.25 < volume_of(shares) / volume_of(donor.shares) < 0.85
    assert (was < -400).mean() > 0.8 and np.percentile(now, 2) > -150


def test_a_store_of_format_1_opens_without_outlines(phantoms):
    index = json.loads(Path("store/store.json").read_text())
    volumes = [{key: value for key, value in volume.items() if key != "masks"} for volume in index["volumes"]]
    Path("store/store.json").write_text(json.dumps(index | {"format_version": 1, "volumes": volumes}))
    Path("store/lesions.npy").unlink()
    old = open_store("store").select(["phantom-0-1"])
    assert old.lesions.empty and not old.can_train_outlines
    assert len(old.nodules) == (phantoms.nodules.volume == 1).sum() > 0
    assert hashlib.sha256(old.scan(1).hu.data).hexdigest().startswith(old.volumes.hash[1])
