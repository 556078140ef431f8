"""Each format, as another tool writes it, must give the very voxels that were drawn."""

import shutil
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
import slicerio
from dicom_files import SERIES, enhanced, write
from label_files import (
    DATA,
    LARGE,
    MIDDLE,
    SIZE,
    SMALL,
    STEPS,
    THIRD,
    chest,
    dicom_chest,
    images_of,
    inside,
    itk_image,
    markup,
    opened,
    outlines,
    places,
    save_contours,
    save_dcmqi,
    save_highdicom,
    save_itk,
    save_markups,
    save_nibabel,
    save_plastimatch,
    truth,
)
from scipy import ndimage
from skimage import draw

from lungfusion.datasets.labels.roles import Roles, Title
from lungfusion.errors import InputError
from lungfusion.scans.scan import Scan
from lungfusion.tables import XYZ

MASK = DATA / "masks" / f"{SERIES}.nii.gz"
TO_RAS = np.array([-1, -1, 1])


def volume_mm3(lesion):
    return np.pi / 6 * lesion.diameter_mm**3


@pytest.mark.parametrize("geometry", STEPS)
def test_a_nifti_mask_gives_outlines_and_nodules(geometry):
    scan, _ = dicom_chest(geometry)
    save_nibabel(inside(scan, LARGE, SMALL).astype(np.float32), scan, MASK)
    store, lesions = opened()
    assert [places(lesion.points) for lesion in lesions] == truth(scan, LARGE, SMALL)
    nodules = store.nodules.sort_values("diameter_mm", ascending=False)
    np.testing.assert_allclose(nodules[XYZ], [LARGE[0], SMALL[0]], atol=0.4)
    np.testing.assert_allclose(nodules.diameter_mm, [2 * np.cbrt(each[1].prod()) for each in (LARGE, SMALL)], rtol=0.05)
    assert nodules.sized.all() and store.excluded.empty


@pytest.mark.parametrize(("axes", "suffix"), [("RAS", ".nii.gz"), ("SLA", ".nrrd"), ("PIR", ".mha")])
def test_a_mask_may_be_cropped_and_have_its_axes_in_any_order(axes, suffix):
    scan, _ = dicom_chest("prone")
    image = SimpleITK.DICOMOrient(itk_image(inside(scan, LARGE, SMALL), scan)[3:-2, 1:, 4:], axes)
    save_itk(image, DATA / "masks" / f"ct{suffix}")
    assert outlines() == truth(scan, LARGE, SMALL)


@pytest.mark.parametrize("steps", [np.eye(3) / 2, np.diag([1.5, 1.5, 3]), np.transpose(STEPS["oblique"])])
def test_a_mask_on_another_grid_keeps_its_place_and_volume(steps):
    scan, _ = dicom_chest()
    affine = np.eye(4)
    affine[:3] = np.column_stack([steps, LARGE[0] - steps @ np.full(3, 24.3)])
    other = Scan(np.zeros((50, 50, 50)), affine)
    save_itk(itk_image(drawn := inside(other, LARGE), other), MASK)
    (lesion,) = opened()[1]
    assert volume_mm3(lesion) == pytest.approx(drawn.sum() * np.linalg.det(steps), rel=0.02)
    ours, (theirs,) = places(lesion.points), truth(scan, LARGE)
    assert 2 * len(ours & theirs) / (len(ours) + len(theirs)) > 0.9


def test_masks_that_cannot_be_believed_are_refused():
    scan, _ = dicom_chest()
    drawn = inside(scan, LARGE).astype(np.uint8)
    mirrored = replace(scan, affine=np.diag([-1, -1, 1, 1]) @ scan.affine)
    for values, grid, cause in [
        (drawn, replace(scan, affine=np.eye(4)), "geometry was lost"),
        (drawn, mirrored, "RAS against LPS"),
        (drawn[:, 1:], mirrored, "would fit with RAS and LPS exchanged"),
        (scan.hu, scan, "does not hold labels"),
        (drawn * np.float32(0.7), scan, "does not hold labels"),
        (np.where(drawn, np.nan, 0), scan, "does not hold labels"),
        ((np.indices(drawn.shape) % 2 == 0).all(axis=0).astype(np.uint8), scan, "separate pieces"),
        (1 - drawn, scan, "looks like a lung"),
    ]:
        save_nibabel(values, grid, MASK)
        with pytest.raises(InputError, match=cause):
            opened()
    MASK.write_bytes(MASK.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{MASK}: is truncated"):
        opened()


def test_a_mask_is_refused_where_a_qform_and_an_sform_leave_doubt():
    scan = chest()
    save_nibabel(scan.hu, scan, DATA / "a.nii.gz")
    image = nibabel.load(DATA / "a.nii.gz")
    image.set_qform(image.affine + np.eye(4, k=3) * 5, 1, update_affine=False)
    nibabel.save(nibabel.Nifti1Image(np.asarray(image.dataobj), None, image.header), DATA / "a.nii.gz")
    save_nibabel(inside(scan, LARGE).astype(np.uint8), scan, DATA / "masks/a.nii.gz")
    assert outlines() == truth(scan, LARGE)
    save_itk(itk_image(inside(scan, LARGE), scan)[1:], DATA / "masks/a.nii.gz")
    with pytest.raises(InputError, match="ambiguous"):
        opened()


@pytest.mark.parametrize("geometry", ["ascending", "descending", "prone", "coronal", "oblique"])
def test_dcmqis_segmentation(geometry):
    scan, _ = dicom_chest(geometry)
    save_dcmqi(inside(scan, LARGE, THIRD) + 2 * inside(scan, SMALL), scan, DATA / "ct", DATA / "ct/seg")
    assert outlines() == truth(scan, LARGE, SMALL, THIRD)


@pytest.mark.parametrize(
    ("geometry", "kind", "options"),
    [
        ("tilted", "BINARY", {}),
        ("coronal", "BINARY", {"omit_empty_frames": False}),
        ("descending", "LABELMAP", {"transfer_syntax_uid": pydicom.uid.RLELossless}),
        ("prone", "FRACTIONAL", {}),
    ],
)
def test_highdicoms_segmentations_without_their_organs(geometry, kind, options):
    scan, images = dicom_chest(geometry)
    large, small = inside(scan, LARGE), inside(scan, SMALL)
    segments = {"Lung": ~large & ~small, "Segment_1": large, "GGO left": small}
    if kind == "FRACTIONAL":
        segments = {name: 0.6 * mask + 0.3 * ndimage.binary_dilation(mask) for name, mask in segments.items()}
    save_highdicom(segments, images, DATA / "elsewhere/1.dcm", kind, **options)
    store, lesions = opened()
    assert [places(lesion.points) for lesion in lesions] == truth(scan, LARGE, SMALL)
    assert [lesion.type for lesion in lesions] == [None, "ground_glass"] and not store.left_out


def test_a_segmentation_of_a_series_serves_its_enhanced_or_converted_copy():
    scan = chest()
    save_highdicom({"nodule": inside(scan, SMALL)}, images_of(scan), DATA / "masks/a.dcm")
    save_itk(itk_image(scan.hu, scan), DATA / "a.mha")
    assert outlines() == truth(scan, SMALL)
    (DATA / "a.mha").unlink()
    write([enhanced(images_of(scan))], DATA / "b")
    assert outlines() == truth(scan, SMALL)


def test_a_segmentation_of_thick_slices_fills_the_thin_ones_of_the_same_frame_of_reference():
    scan, _ = dicom_chest()
    thick = Scan(scan.hu[1::3], scan.affine @ np.diag([1, 1, 3, 1]) + 2 * np.outer([0, 0, 1, 0], [0, 0, 0, 1]))
    drawn = inside(thick, (LARGE[0], LARGE[1] * 1.3))
    save_highdicom({"mass": drawn}, images_of(thick, "1.2.3"), DATA / "seg.dcm")
    (lesion,) = opened()[1]
    assert volume_mm3(lesion) == pytest.approx(drawn.sum() * 0.8 * 6, rel=0.01)
    np.testing.assert_allclose(lesion.centre, LARGE[0], atol=0.2)
    save_highdicom({"mass": drawn}, images_of(thick, "1.2.3", frame="1.2.4"), DATA / "seg.dcm")
    with pytest.raises(InputError, match="another frame of reference"):
        opened()


@pytest.mark.parametrize("geometry", ["ascending", "descending", "prone"])
def test_plastimatchs_structure_set_keeps_a_cavity_and_leaves_out_the_organs(geometry):
    scan, _ = dicom_chest(geometry)
    hollow = inside(scan, LARGE) & ~inside(scan, (LARGE[0], LARGE[1] / 2))
    regions = {
        "GTV-1": hollow,
        "nodule": inside(scan, SMALL),
        "Lung_L": ~hollow,
        "PTV": ndimage.binary_dilation(hollow),
    }
    save_plastimatch(regions, scan, DATA / "ct", DATA / "rs.dcm")
    assert outlines() == [places(scan.offsets_from(0)[hollow]), *truth(scan, SMALL)]


@pytest.mark.parametrize("geometry", ["coronal", "oblique", "tilted"])
def test_contours_are_filled_as_scikit_image_fills_them(geometry):
    scan, _ = dicom_chest(geometry)
    star = np.array([[20.3, 8.4], [27.6, 17.7], [41.2, 11.1], [33.4, 22.2], [38.7, 33.6], [17.9, 24.3]])
    through_centres = np.array([[50, 10], [58, 10], [58, 14], [54, 18], [50, 14]])
    regions, expected = {}, []
    for name, corners in {"tumour": star, "nodule": through_centres}.items():
        regions[name] = [scan.voxel_to_world(np.insert(corners, 2, k, axis=1)) for k in (9, 10, 11)]
        pixels = np.column_stack(draw.polygon(*corners.T))
        expected.append(places(np.vstack([scan.voxel_to_world(np.insert(pixels, 2, k, axis=1)) for k in (9, 10, 11)])))
    save_contours(regions | {"lesion": [SMALL[0][None]], "Iso": [MIDDLE[None]]}, DATA / "rs.dcm")
    store, (first, second) = opened()
    assert places(second.points) == expected[1]
    assert places(first.points) >= expected[0] and len(first.points) < 1.02 * len(expected[0])
    np.testing.assert_allclose(store.nodules[XYZ][~store.nodules.sized], [SMALL[0]])


def test_contours_on_every_other_slice_are_one_lesion():
    scan, _ = dicom_chest()
    square = np.array([[9.5, 9.5], [19.5, 9.5], [19.5, 19.5], [9.5, 19.5]])
    save_contours({"GTV": [scan.voxel_to_world(np.insert(square, 2, k, axis=1)) for k in (6, 8, 10, 12)]}, DATA / "rs")
    (lesion,) = opened()[1]
    assert volume_mm3(lesion) == pytest.approx(8 * 10 * 16, rel=0.01)


def test_labels_of_unevenly_spaced_images_lie_at_their_true_positions():
    scan = chest()
    kept = [0, 2, 4, 6, 8, 10, 12, 13, 14, 15, 16, 17, 18, 19, 20]
    write(images := [images_of(scan)[k] for k in kept], DATA / "ct")
    drawn = inside(scan, LARGE, SMALL)[kept]
    save_highdicom({"nodules": drawn}, images, DATA / "seg.dcm")
    large, small = opened()[1]
    assert [places(small.points)] == truth(scan, SMALL)
    np.testing.assert_allclose(large.centre, LARGE[0], atol=1.1)
    assert volume_mm3(large) == pytest.approx(4 / 3 * np.pi * LARGE[1].prod(), rel=0.15)
    (DATA / "seg.dcm").unlink()
    files = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(DATA / "ct"))
    (mask := SimpleITK.GetImageFromArray(drawn.astype(np.uint8))).CopyInformation(SimpleITK.ReadImage(files))
    save_itk(mask, MASK)
    with pytest.raises(InputError, match="unevenly spaced"):
        opened()


def test_slicers_overlapping_segments():
    scan, _ = dicom_chest("prone")
    crop = scan.crop([2, 3, 1], SIZE)
    segmentation = slicerio.create_segmentation(crop.size, crop.affine)
    masks = {"right lung": np.ones(crop.hu.shape), "Segment_2": inside(crop, LARGE), "calcified": inside(crop, SMALL)}
    for name, mask in masks.items():
        slicerio.add_segment(segmentation, mask.T, {"name": name})
    slicerio.write_segmentation(str(DATA / "ct/Segmentation.seg.nrrd"), segmentation)
    lesions = opened()[1]
    assert segmentation["voxels"].ndim == 4 and [each.type for each in lesions] == [None, "calcified"]
    assert [places(lesion.points) for lesion in lesions] == truth(scan, LARGE, SMALL)


def test_slicers_points_lines_and_boxes():
    dicom_chest()
    long, short = ([LARGE[0] - axis, LARGE[0] + axis] for axis in np.diag([10, 7, 0])[:2])
    save_markups(DATA / "L.mrk.json", markup("Line", np.array(long) * TO_RAS, "RAS"))
    save_markups(DATA / "L_1.mrk.json", markup("Line", short), markup("Line", []))
    box = {"center": list(SMALL[0] * TO_RAS), "size": [4, 8, 16], "name": "part-solid"}
    save_markups(DATA / "R.mrk.json", markup("ROI", [SMALL[0] * TO_RAS], "RAS", **box))
    points = markup("Fiducial", [LARGE[0] + 2, THIRD[0], np.zeros(3)])
    points["controlPoints"][2] |= {"position": "", "positionStatus": "undefined"}
    save_markups(DATA / "F.mrk.json", points)
    nodules = opened()[0].nodules
    np.testing.assert_allclose(nodules[XYZ], [LARGE[0], SMALL[0], THIRD[0]])
    np.testing.assert_allclose(nodules.diameter_mm, [17, 8, 10])
    assert nodules.sized.tolist() == [True, True, False] and nodules.type.tolist() == [-1, 1, -1]

    save_markups(DATA / "F.mrk.json", markup("Fiducial", [THIRD[0] * TO_RAS]))
    with pytest.raises(InputError, match=r"F\.mrk\.json: .* RAS and LPS exchanged"):
        opened()
    save_markups(DATA / "F.mrk.json", markup("Angle", [*long, THIRD[0]]))
    with pytest.raises(InputError, match="no point, whole line or box"):
        opened()


@pytest.mark.parametrize(("system", "signs"), [("LPS", 1), ("RAS", TO_RAS), ("0", TO_RAS), ("1", 1), ("2", None)])
def test_slicers_older_point_lists(system, signs):
    dicom_chest()
    header = f"# Markups fiducial file version = 4.10\n# CoordinateSystem = {system}\n"
    columns = "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
    row = "1,{},{},{},0,0,0,1,1,1,0,F-1,,\n".format(*SMALL[0] * (1 if signs is None else signs))
    (DATA / "F.fcsv").write_text(header + columns + row, newline="\r\n")
    if signs is not None:
        np.testing.assert_allclose(opened()[0].nodules[XYZ], [SMALL[0]])
        (DATA / "F.fcsv").write_text(header + row)
    with pytest.raises(InputError, match=r"F\.fcsv: is truncated, damaged or not"):
        opened()


@pytest.mark.parametrize("name", ["seg.dcm", "rs.dcm", "a.seg.nrrd", "a.mrk.json"])
def test_a_truncated_label_file_never_gives_fewer_lesions(name):
    scan, images = dicom_chest()
    masks = {"nodule1": inside(scan, LARGE), "nodule2": inside(scan, SMALL)}
    save_highdicom(masks, images, Path("seg.dcm"))
    save_plastimatch(masks, scan, DATA / "ct", Path("rs.dcm"))
    segmentation = slicerio.create_segmentation(scan.size, scan.affine)
    slicerio.add_segment(segmentation, inside(scan, LARGE, SMALL).T, {"name": "nodules"})
    slicerio.write_segmentation("a.seg.nrrd", segmentation)
    save_markups(Path("a.mrk.json"), markup("Fiducial", [LARGE[0], SMALL[0]]))
    (DATA / "patients.csv").write_text(f"seriesuid\n{SERIES}\n")
    shutil.copy(name, DATA)
    assert len(opened()[0].nodules) == 2
    whole = Path(name).read_bytes()
    for share in (0, 0.03, 0.3, 0.6, 0.9, 0.97):
        (DATA / name).write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(InputError, match=name):
            opened()


@pytest.mark.parametrize(
    ("use", "titles"),
    [
        ("lesion", ["GTV", "GTVp", "gtv-1", "Nodule 3 - Annotation 12", "LungTumor", "RUL mass", "non-solid", "", "7"]),
        (
            "lesion",
            ["non-small cell lung cancer", "Segment_12", Title("A", "Neoplasm, Primary"), Title("T", kind="GTV")],
        ),
        ("ignore", ["Lung-Left", "lung_upper_lobe_right", "SpinalCord", "PTV_6000", "BODY", Title("x", kind="ORGAN")]),
        (
            None,
            ["Lungs-GTV", "liver lesion", "GTVn", "non-nodule", "Rundherd", "PTV tumor", Title("GTV", kind="ORGAN")],
        ),
        (None, [Title("near vessel", is_mark=True), Title("lymph node", is_mark=True), Title("FP no", is_mark=True)]),
    ],
)
def test_a_name_that_leaves_doubt_is_never_guessed(use, titles):
    for title in (each if isinstance(each, Title) else Title(each) for each in titles):
        if use:
            assert Roles().of(title, Path("a")).use == use, title
        else:
            with pytest.raises(InputError, match=r"structures\.csv"):
                Roles().of(title, Path("a"))
