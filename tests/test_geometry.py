from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
import SimpleITK
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from lungfusion.errors import InputError
from lungfusion.scans.insertion import ball, insert
from lungfusion.scans.reader import read_scan
from lungfusion.scans.sampler import read_views
from lungfusion.scans.scan import Scan, require_inside
from lungfusion.scans.smoothing import smooth
from lungfusion.scans.views import NestedCubes, OrthogonalSlices
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import XYZ

seeds = st.integers(0, 2**32 - 1)


def random_scan(seed):
    rng = np.random.default_rng(seed)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(rng=rng).as_matrix() * rng.uniform(0.5, 3, 3) * rng.choice([-1, 1], 3)
    affine[:3, 3] = rng.uniform(-500, 500, 3)
    return Scan(rng.integers(-1000, 400, rng.integers(8, 24, 3), dtype=np.int16), affine), rng


@given(seeds, st.sampled_from([".mha", ".nrrd", ".nii.gz"]))
def test_every_voxel_is_read_where_simpleitk_puts_it(seed, suffix):
    scan, rng = random_scan(seed)
    with TemporaryDirectory() as folder:
        write_volume_file(path := Path(folder, f"scan{suffix}"), scan)
        read, image = read_scan(path), SimpleITK.ReadImage(path)
    assert (np.diag(read.affine) > 0).all()
    for i, j, k in rng.integers(0, read.size, (20, 3)):
        point = read.voxel_to_world([i, j, k])
        assert read.hu[k, j, i] == image[image.TransformPhysicalPointToIndex(point.tolist())]


@given(seeds, st.sampled_from([NestedCubes(), OrthogonalSlices(size=12)]), st.booleans())
def test_views_equal_scipy_interpolation_with_air_outside(seed, views, is_aligned):
    scan, rng = random_scan(seed)
    if is_aligned:
        scan.affine[:3, :3] = np.diag(scan.spacing)
    points = scan.voxel_to_world(rng.uniform(-2, scan.size + 1, (3, 3)))
    for view, point in zip(read_views(scan, points, views), points, strict=True):
        indices = np.moveaxis(scan.world_to_voxel(point + views.offsets.numpy()), -1, 0)[::-1]
        expected = ndimage.map_coordinates(scan.hu, indices, float, order=1, mode="grid-constant", cval=-1000)
        np.testing.assert_allclose(view, expected, atol=0.1)


def test_the_papers_narrow_block_is_the_native_voxels_themselves():
    hu = np.random.default_rng(0).integers(-1000, 400, (50, 50, 50), dtype=np.int16)
    scan = Scan(hu, np.diag([0.6, 0.8, 2.5, 1]))
    views = NestedCubes(pitch=1, native_voxels=True, nearest=True)
    wide, _, narrow = read_views(scan, scan.voxel_to_world([[25, 25, 25]]), views)[0]
    np.testing.assert_array_equal(narrow, hu[16:36, 16:36, 16:36])
    np.testing.assert_array_equal(wide, hu[6:46:2, 6:46:2, 6:46:2])


def test_slices_are_axial_coronal_and_sagittal_with_the_head_up():
    offsets = OrthogonalSlices(depths=(2,), field=4, size=2).offsets
    assert offsets[:, 0, 0].tolist() == [[-1, -1, 2], [-1, 2, 1], [2, -1, 1]]
    assert offsets[:, 0, 1].tolist() == [[1, -1, 2], [1, 2, 1], [2, 1, 1]]


def test_smoothing_equals_a_gaussian_filter():
    hu = np.random.default_rng(0).integers(-1000, 400, (40, 70, 120), dtype=np.int16)
    smoothed = smooth(Scan(hu, np.eye(4)), pitch_mm=2, sigma_mm=1.5)
    expected = ndimage.gaussian_filter(hu.astype(float), 1.5)[::2, ::2, ::2]
    np.testing.assert_allclose(smoothed.hu[4:-4, 4:-4, 4:-4], expected[4:-4, 4:-4, 4:-4], atol=0.1)
    assert smoothed.voxel_to_world([1, 2, 3]).tolist() == [2, 4, 6]


def test_an_inserted_ball_lands_on_its_target_at_its_scale():
    donor = Scan(np.zeros((40, 40, 40), np.int16), np.diag([0.5, 0.5, 0.5, 1]))
    centre, at = np.full(3, 10.0), np.array([21.3, 17.9, 30.2])
    donor = replace(donor, hu=np.where(np.linalg.norm(donor.offsets_from(centre), axis=-1) < 4, 0, -1000))
    host = Scan(np.full((30, 60, 60), -1000, np.int16), np.diag([0.7, 0.7, 2.0, 1]))
    added = insert(host, at, donor, centre, ball(donor, centre, 9), to_donor=np.eye(3) / 1.5).hu / 1000 + 1
    np.testing.assert_allclose(host.voxel_to_world(ndimage.center_of_mass(added)[::-1]), at, atol=0.15)
    assert added.sum() * host.spacing.prod() == pytest.approx(4 / 3 * np.pi * 6**3, rel=0.05)
    assert (host.hu == -1000).all()


@pytest.mark.parametrize(
    ("point", "cause"),
    [
        ([-130, 60, -280], "RAS"),
        ([-280, -60, 130], "z, y, x"),
        ([30, 40, 20], "voxel indices"),
        ([0, 0, 999], "belong"),
    ],
)
def test_a_point_far_outside_names_its_row_and_likely_cause(point, cause):
    affine = np.eye(4)
    affine[:3, 3] = [100, -90, -300]
    with pytest.raises(InputError, match=rf"row 7 .*x 100 to 149.*{cause}"):
        require_inside(Scan(np.zeros((50, 50, 50)), affine), np.array([point]), [7], "marks.csv")


def test_every_real_nodule_is_at_the_centre_of_its_patch_also_when_stored_flipped(real_data):
    annotations, seen = pd.read_csv(real_data / "luna16/annotations.csv"), 0
    views = NestedCubes(fields=(40,), size=40)
    distance = views.offsets[0].norm(dim=-1)
    for folder in sorted(real_data.glob("lidc/LIDC-IDRI-*")):
        scan = read_scan(folder)
        for nodule in annotations[annotations.seriesuid == scan.seriesuid].itertuples():
            point = np.array([[getattr(nodule, axis) for axis in XYZ]])
            write_volume_file(Path("crop.mha"), scan.around(point[0], 30))
            SimpleITK.WriteImage(SimpleITK.DICOMOrient(SimpleITK.ReadImage("crop.mha"), "RAI"), "flipped.mhd")
            patch, flipped = (read_views(each, point, views)[0, 0] for each in (scan, read_scan("flipped.mhd")))
            torch.testing.assert_close(flipped, patch, atol=0.5, rtol=0)

            radius = nodule.diameter_mm / 2
            near = distance < 1.2 * radius
            mass = (patch.clamp(max=0) - patch[distance < 2 * radius].quantile(0.2)).clamp(min=0) * near
            assert (
                patch[distance < radius / 2].mean()
                > patch[(distance > radius) & (distance < 2 * radius)].median() + 150
            )
            assert ((views.offsets[0] * mass[..., None]).sum((0, 1, 2)) / mass.sum()).norm() < 0.3 * radius
            seen += 1
    assert seen == 12
