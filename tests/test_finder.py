from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lungfusion.candidates.finder import find_candidates
from lungfusion.candidates.lungs import find_lungs, look_up
from lungfusion.candidates.matching import hits
from lungfusion.datasets.phantom import make_phantom
from lungfusion.errors import InputError
from lungfusion.scans.reader import read_scan
from lungfusion.scans.scan import Scan
from lungfusion.scans.volume_files import read_volume_file
from lungfusion.tables import XYZ


@pytest.mark.parametrize("index", range(3))
def test_reaches_every_kind_of_phantom_nodule(index):
    scan, nodules = make_phantom(11, index)
    scan = scan.upright()
    found = find_candidates(scan, find_lungs(scan))
    assert hits(found[XYZ].to_numpy(), nodules).any(axis=0).all()
    assert found.blobness.is_monotonic_decreasing


def test_lungs_cut_open_by_the_field_of_view_are_kept(phantom):
    scan = phantom[0]
    cut = scan.crop((scan.size * [0.13, 0.25, 0]).astype(int), scan.size)
    points = cut.voxel_to_world(np.random.default_rng(0).integers(0, cut.size, (20_000, 3)))
    whole, truncated = (look_up(find_lungs(each).mask, points) for each in (scan, cut))
    assert 2 * (whole & truncated).sum() / (whole.sum() + truncated.sum()) > 0.95


def test_one_lung_has_no_side_and_gas_is_no_lung(phantom):
    scan, nodules = phantom
    half = scan.crop([0, 0, 0], scan.size // [2, 1, 1])
    assert set(find_lungs(half).sides(nodules[XYZ].to_numpy())) == {"unknown"}
    with pytest.raises(InputError, match="no lungs"):
        find_lungs(replace(scan, hu=np.where(scan.hu < -400, -1000, 40)))


def test_gas_that_touches_a_lung_is_left_out():
    grid = Scan(np.zeros((90, 70, 70)), np.diag([2.0, 2, 2, 1]))
    lung, gas = np.array([70, 70, 110]), np.array([70, 70, 42])
    hu = np.where(np.linalg.norm(grid.offsets_from(lung), axis=-1) < 52, -850, 40)
    hu[np.linalg.norm(grid.offsets_from(gas), axis=-1) < 16] = -1000
    hu[28:31, 32:39, 32:39] = -550  # a diaphragm thinner than a voxel
    assert look_up(find_lungs(replace(grid, hu=hu)).search, np.array([lung, gas])).tolist() == [True, False]


@pytest.mark.slow
def test_real_lungs_and_nodules(real_data):
    annotations, reached = pd.read_csv(real_data / "luna16/annotations.csv"), 0
    for folder in sorted(real_data.glob("lidc/LIDC-IDRI-*")):
        scan = read_scan(folder)
        lungs = find_lungs(scan)
        found = find_candidates(scan, lungs)
        assert len(found) <= 400
        reached += hits(found[XYZ].to_numpy(), annotations[annotations.seriesuid == scan.seriesuid]).any(axis=0).sum()

        official = read_volume_file(real_data / f"luna16/lung_masks/{scan.seriesuid}.mhd")
        # In this patient's official mask, most of one lung has the trachea's label.
        labels = (3, 4, 5) if folder.name == "LIDC-IDRI-0006" else (3, 4)
        points = scan.voxel_to_world(np.random.default_rng(0).integers(0, scan.size, (300_000, 3)))
        ours, theirs = (
            look_up(lungs.mask, points),
            look_up(replace(official, values=np.isin(official.values, labels)), points),
        )
        assert 2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()) >= 0.96
    assert reached == 12
