"""The search covers diseased lung, and nothing that is not lung."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from lungfusion.candidates.finder import find_candidates
from lungfusion.candidates.lungs import find_lungs, look_up
from lungfusion.scans.reader import read_scan
from lungfusion.scans.scan import Scan
from lungfusion.tables import XYZ

GRID = Scan(np.zeros((150, 110, 160)), np.array([[2.0, 0, 0, -159], [0, 2, 0, -109], [0, 0, 2, -179], [0, 0, 0, 1]]))
X, Y, Z = np.moveaxis(GRID.offsets_from(np.zeros(3)), -1, 0)
RIGHT_NODULE, LEFT_NODULE = np.array([[-66, -10, 30], [66, 20, 10]])
REAL_NODULE = np.array([-47.4, -30.2, -169.6])  # 12.8 mm, in the right lung of LIDC-IDRI-0003


def ellipsoid(centre, radii):
    offsets = zip((X, Y, Z), centre, np.broadcast_to(radii, 3), strict=True)
    return sum(((axis - middle) / radius) ** 2 for axis, middle, radius in offsets) < 1


BODY = ellipsoid([0, 0, 0], [145, 90, 1e6])
RIGHT, LEFT = (ellipsoid([x, 0, 0], [52, 62, 100]) for x in (-66, 66))


def chest(*paint, nodules=(RIGHT_NODULE, LEFT_NODULE)):
    """Two lungs in muscle and fat; over them each (region, HU) of `paint`, and then nodules of 10 mm."""
    hu = np.where(BODY, -110.0, -1000)
    hu[ellipsoid([0, 0, 0], [130, 76, 1e6])] = 40
    for region, value in ((RIGHT | LEFT, -850), *paint, *((ellipsoid(centre, 5), 40) for centre in nodules)):
        hu = np.where(region, value, hu)
    noisy = ndimage.gaussian_filter(hu, 0.5) + np.random.default_rng(0).normal(0, 15, hu.shape)
    return replace(GRID, hu=noisy.clip(-1000).astype(np.int16))


def share_searched(lungs, region):
    return look_up(lungs.search, np.column_stack([X[region], Y[region], Z[region]])).mean()


def distance_to_candidates(scan, lungs, point):
    return np.linalg.norm(find_candidates(scan, lungs)[XYZ].to_numpy() - point, axis=1).min()


DISEASES = {
    "effusion": [(RIGHT & ~ellipsoid(RIGHT_NODULE, 30), 10)],
    "small pocket": [(RIGHT & ~ellipsoid(RIGHT_NODULE, 14), 10)],
    "both effusions": [((RIGHT | LEFT) & ~ellipsoid(RIGHT_NODULE, 20) & ~ellipsoid(LEFT_NODULE, 45), 10)],
    "dense": [(RIGHT, -350)],
    "both dense": [(RIGHT | LEFT, -260)],
    "haze": [(RIGHT | LEFT, np.interp(Y, [-62, -20], [-850, -300]))],
    "collapse": [(RIGHT, 10), (ellipsoid(RIGHT_NODULE, 22), -330)],
    "emphysema": [(RIGHT, -975), (LEFT, -950)],
    "pneumothorax": [(RIGHT, -1000), (ellipsoid(RIGHT_NODULE, 25), -600)],
}


@pytest.mark.parametrize("disease", DISEASES)
def test_a_nodule_in_diseased_lung_is_reached_and_has_its_side(disease):
    scan = chest(*DISEASES[disease])
    lungs = find_lungs(scan)
    assert distance_to_candidates(scan, lungs, RIGHT_NODULE) < 3
    assert lungs.sides(np.array([RIGHT_NODULE, LEFT_NODULE])).tolist() == ["right", "left"]
    assert share_searched(lungs, ~ndimage.binary_dilation(RIGHT | LEFT, iterations=5)) == 0


@pytest.mark.parametrize(("sign", "side", "other"), [(1, "left", "right"), (-1, "right", "left")])
def test_a_lone_lung_keeps_its_side_across_the_midline(sign, side, other):
    lungs = find_lungs(chest((RIGHT | LEFT, 10), (ellipsoid([sign * 45, 0, 0], [68, 62, 100]), -850), nodules=()))
    assert lungs.sides(sign * np.array([[80, 0, 0], [-10, 0, 0], [-80, 0, 0]])).tolist() == [side, side, other]


NOT_LUNG = {
    "stomach": (ellipsoid([50, 0, -140], [50, 45, 32]), -1000),
    "stool under the dome": (ellipsoid([30, -30, -85], 11), -600),
    "stool below the lungs": (ellipsoid([-60, 0, -140], 20), -330),
    "oesophagus": (ellipsoid([0, 40, 0], [8, 8, 50]), -990),
    "mattress": ((Y > 92) & (Y < 106) & (abs(X) < 100), -350),
}


@pytest.mark.parametrize("name", NOT_LUNG)
def test_other_air_is_not_searched(name):
    lungs = find_lungs(chest(NOT_LUNG[name]))
    assert share_searched(lungs, ndimage.binary_erosion(NOT_LUNG[name][0])) == 0
    assert share_searched(lungs, RIGHT | LEFT) == 1


def test_a_stomach_under_a_lung_full_of_fluid_is_not_searched():
    stomach = ellipsoid([66, 0, -70], 24)
    assert share_searched(find_lungs(chest((LEFT, 10), (stomach, -990))), stomach) == 0


def test_a_dent_in_the_wall_is_searched_and_the_mediastinum_and_chest_wall_are_not():
    on_wall = np.array([-110, 0, 0])
    scan = chest((ellipsoid(on_wall, 14), 40)).crop([13, 0, 0], [147, 110, 150])  # ends 15 mm from the lungs
    points = np.array([on_wall, [0, 0, 0], [128, 0, 0]])
    assert look_up(find_lungs(scan).search, points).tolist() == [True, False, False]


def test_emphysema_that_the_field_of_view_cuts_open_is_searched():
    in_view = ellipsoid([0, 0, 0], [105, 105, 1e6])
    lungs = find_lungs(chest(((RIGHT | LEFT) & (Z > -30), -960), (~in_view, -1000)))
    assert share_searched(lungs, (RIGHT | LEFT) & (abs(X) < 80)) > 0.99


@pytest.fixture(scope="module")
def real_chest(real_data):
    """A scan, its lungs as they are found in health, and the voxels of the right one."""
    scan = read_scan(real_data / "lidc/LIDC-IDRI-0003")
    lungs = find_lungs(scan)
    to_mask = np.linalg.inv(lungs.mask.affine) @ scan.affine
    grown = ndimage.binary_dilation(lungs.mask.values)
    right = ndimage.affine_transform(grown, to_mask.diagonal()[2::-1], to_mask[2::-1, 3], scan.hu.shape, order=0)
    right[..., int(scan.world_to_voxel([-12, 0, 0])[0]) :] = False
    return scan, lungs, right & (scan.hu < 0)


@pytest.mark.slow
@pytest.mark.parametrize(("pocket_mm", "hu"), [(45, -850), (20, -850), (None, -350), (None, -270), (30, -350)])
def test_a_real_nodule_behind_fluid_or_in_dense_lung(real_chest, pocket_mm, hu):
    scan, healthy, right = real_chest
    diseased = replace(scan, hu=scan.hu.copy())
    diseased.hu[right] = scan.hu[right] * (hu / -850)
    if pocket_mm:
        distances = np.linalg.norm(scan.voxel_to_world(np.argwhere(right)[:, ::-1]) - REAL_NODULE, axis=1)
        diseased.hu[right] = np.where(distances < pocket_mm, diseased.hu[right], 10)
    lungs = find_lungs(diseased)
    assert distance_to_candidates(diseased, lungs, REAL_NODULE) < 4
    assert lungs.sides(REAL_NODULE[None]).tolist() == ["right"]
    found = lungs.mask.voxel_to_world(np.argwhere(lungs.mask.values)[:, ::-1])
    assert look_up(healthy.search, found).mean() > 0.995


@pytest.mark.slow
def test_a_real_lone_lung_has_its_side(real_chest):
    scan, _, right = real_chest
    lungs = find_lungs(replace(scan, hu=np.where(right, 10, scan.hu)))
    assert lungs.sides(np.array([[24, -30, -170], REAL_NODULE])).tolist() == ["left", "right"]


@pytest.mark.slow
def test_air_under_a_real_cover_is_no_lung_when_only_the_apices_are_scanned(real_data):
    scan = read_scan(real_data / "siemens_chest")
    apices = find_lungs(scan.crop([0, 0, scan.size[2] * 2 // 3], scan.size)).mask
    found = apices.voxel_to_world(np.argwhere(apices.values)[:, ::-1])
    assert look_up(find_lungs(scan).search, found).mean() > 0.98
