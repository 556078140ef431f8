"""Scans as people really have them, through the command line and through the server."""

import base64
import gzip
import json
import re
import resource
import shutil
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import psutil
import pytest
import requests
import SimpleITK
from dicom_files import PATIENT, SERIES, compress_with_itk, enhanced, set_pixels, slices_of, write, zipped
from hypothesis import given
from hypothesis import strategies as st
from processes import invoke, run, server
from pydicom import uid
from pydicom.fileset import FileSet
from served import package_with

import lungfusion
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import XYZ

SAME, REFUSED = {}, {}


def same(function):
    SAME[function.__name__] = function
    return function


def refused(cause):
    return lambda function: REFUSED.setdefault(function.__name__, (function, cause))[0]


def saved(scan, path):
    write_volume_file(path, scan)
    return path


def reoriented(scan, code):
    """The same chest with its axes stored another way, by SimpleITK's own logic."""
    image = SimpleITK.DICOMOrient(SimpleITK.ReadImage(saved(scan, Path("upright.mha"))), code)
    affine = np.eye(4)
    affine[:3] = np.column_stack([np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()])
    return replace(scan, hu=SimpleITK.GetArrayFromImage(image), affine=affine)


def nifti(values, scan, path):
    nibabel.save(nibabel.Nifti1Image(values.T, np.diag([-1, -1, 1, 1]) @ scan.affine), path)
    return path


def padded(scan, value):
    hu = scan.hu.copy()
    hu[(hu == -1000) & (np.arange(hu.shape[1])[:, None] < 4)] = value
    return hu


for suffix in (".mhd", ".mha", ".nrrd", ".nii"):
    SAME[suffix] = lambda scan, at, suffix=suffix: saved(scan, at / f"chest{suffix}")
for code in ("RAS", "LPI", "SRP", "AIL"):
    SAME[f"stored_{code}"] = lambda scan, at, code=code: saved(reoriented(scan, code), at / "chest.nii.gz")
for value in (-2000, -2048, -3024):
    SAME[f"padding_{value}"] = lambda scan, at, value=value: saved(replace(scan, hu=padded(scan, value)), at / "c.mha")


@same
def nearly_unit_direction(scan, at):
    path = saved(reoriented(scan, "RAS"), at / "chest.mhd")
    text = path.read_text()
    assert "TransformMatrix = -1 0 0 0 -1 0 0 0 1" in text
    path.write_text(text.replace("-1 0 0 0 -1 0", "-0.99999999999999989 0 0 0 -0.99999999999999989 0"))
    return path


@same
def float_nifti_with_a_fourth_axis_of_one(scan, at):
    return nifti(scan.hu[None].astype(np.float32), scan, at / "chest.nii")


@same
def dicom_descending_and_prone(scan, at):
    return write(slices_of(reoriented(scan, "RAI")), at / "series")


@same
def dicom_zip(scan, at):
    return zipped(write(slices_of(scan), at / "series"))


@same
def dicom_in_a_cluttered_tree(scan, at):
    slices = slices_of(scan)
    np.random.default_rng(0).shuffle(slices)
    folder = write(slices, at / "tree/01-01-2000-NA-30178/3000566.000000-03192", "IM{}")
    scout, dose = deepcopy(slices[0]), deepcopy(slices[0])
    scout.ImageType, scout.ImageOrientationPatient = ["ORIGINAL", "PRIMARY", "LOCALIZER"], [1, 0, 0, 0, 0, -1]
    dose.SOPClassUID, dose.SeriesInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3"
    del dose.ImagePositionPatient
    write([scout, scout, scout, dose], folder, "extra{}")
    FileSet().write(at / "tree")
    write(slices[:1], at / "tree/__MACOSX", "._IM{}")
    (folder / "069.xml").write_text("<a/>")
    (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    return at / "tree"


@same
def dicom_with_misleading_thickness_and_numbers(scan, at):
    slices = slices_of(scan)
    for each in slices:
        each.SliceThickness, each.SpacingBetweenSlices, each.InstanceNumber = 7, 9, 1
    return write(slices, at / "series")


@same
def dicom_with_two_slices_at_one_z(scan, at):
    slices, repeats = slices_of(scan), slices_of(scan)[10:-10]
    for each in repeats:
        each.InstanceNumber += 1000
        set_pixels(each, np.zeros_like(scan.hu[0]))
    return write(repeats[::2] + slices + repeats[1::2], at / "series")


def rescaled_slices(scan):
    slices = slices_of(scan)
    for k, (each, hu) in enumerate(zip(slices, padded(scan, -2048), strict=True)):
        set_pixels(each, hu, slope=(1, 0.5, 0.25)[k % 3], intercept=(0, -1024)[k % 2])
    return slices


@same
def dicom_rescaled_by_slice(scan, at):
    return write(rescaled_slices(scan), at / "series")


@same
def dicom_with_high_tagged_padding(scan, at):
    slices = slices_of(scan)
    for each, hu in zip(slices, padded(scan, -3024), strict=True):
        set_pixels(each, hu, intercept=-1024, dtype="<u2")
        each.add_new("PixelPaddingValue", "US", 65536 - 2000)
    return write(slices, at / "series")


@same
def dicom_enhanced(scan, at):
    return write([enhanced(rescaled_slices(scan)[::-1])], at / "series")


@same
def dicom_big_endian(scan, at):
    slices = slices_of(scan)
    for each, hu in zip(slices, scan.hu, strict=True):
        each.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
        set_pixels(each, hu, dtype=">i2")
    return write(slices, at / "series")


def compressed(scan, at, method):
    slices = slices_of(scan)
    for each in slices:
        if isinstance(method, uid.UID):
            each.compress(method, generate_instance_uid=False)
        else:
            compress_with_itk(each, method, at / "scratch.dcm")
    return write(slices, at / "series")


for name, method in {"rle": uid.RLELossless, "jpeg_ls": uid.JPEGLSLossless, "jpeg": "JPEG", "j2k": "JPEG2000"}.items():
    SAME[f"dicom_{name}"] = lambda scan, at, method=method: compressed(scan, at, method)


def edited(scan, at, **fields):
    """A field of None is removed, and a function gives the value for each slice."""
    slices = slices_of(scan)
    for k, each in enumerate(slices):
        for keyword, value in fields.items():
            if value is None:
                delattr(each, keyword)
            else:
                setattr(each, keyword, value(k) if callable(value) else value)
    return write(slices, at / "series")


for name, fields in {
    "step_and_shoot": {"AcquisitionNumber": lambda k: k // 8, "SpacingBetweenSlices": 0},
    "monochrome1_and_empty_slope": {"PhotometricInterpretation": "MONOCHROME1", "RescaleSlope": ""},
    "blank_uids": {"SeriesInstanceUID": "", "StudyInstanceUID": ""},
    "no_series_uid": {"SeriesInstanceUID": None},
    "uid_per_slice": {"SeriesInstanceUID": lambda k: f"2.25.{k}"},
    "hashed_class": {"SOPClassUID": "2.25.1234567890"},
}.items():
    SAME[f"dicom_{name}"] = lambda scan, at, fields=fields: edited(scan, at, **fields)


@same
def dicom_without_preamble(scan, at):
    (at / "series").mkdir()
    for k, each in enumerate(slices_of(scan)):
        del each.file_meta
        each.save_as(at / f"series/IM{k}", implicit_vr=True, little_endian=True)
    return at / "series"


@same
def dicom_with_a_range_of_padding(scan, at):
    slices = slices_of(scan)
    for k, (each, hu) in enumerate(zip(slices, padded(scan, -1), strict=True)):
        set_pixels(each, np.where(hu == scan.hu[k], hu, 3058 + k % 9), intercept=-1024, dtype="<u2")
        each.add_new("PixelPaddingValue", "US", 4095)
        each.add_new("PixelPaddingRangeLimit", "US", 4080)
    return write(slices, at / "series")


@same
def dicom_beside_pictures_and_with_a_reference_image(scan, at):
    slices, coronal = slices_of(scan), slices_of(reoriented(scan, "LIP"), SERIES)[20]
    coronal.SOPInstanceUID, coronal.ImageType = f"{SERIES}.999", ["DERIVED", "SECONDARY", "REFORMATTED"]
    rendering, unplaced = slices_of(scan, "1.2.3")[0], slices_of(scan, "1.2.4")[:4]
    rendering.SamplesPerPixel, rendering.PhotometricInterpretation, rendering.PlanarConfiguration = 3, "RGB", 0
    rendering.BitsAllocated, rendering.BitsStored, rendering.HighBit = 8, 8, 7
    rendering.PixelData = bytes(3 * scan.hu[0].size)
    for each in unplaced:
        del each.ImagePositionPatient, each.PixelSpacing
    return write([*slices, coronal, rendering, *unplaced], at / "series")


@same
def zstandard_in_a_zip(scan, at):
    shutil.make_archive(at / "outer/inner", "zstdtar", write(slices_of(scan), at / "series"))
    return zipped(at / "outer")


@same
def tar_in_a_zip(scan, at):
    shutil.make_archive(at / "outer/inner", "gztar", write(slices_of(scan), at / "series"))
    return zipped(at / "outer")


@same
def nrrd_in_centimetres(scan, at):
    path = saved(replace(scan, affine=np.diag([0.1, 0.1, 0.1, 1]) @ scan.affine), at / "chest.nrrd")
    path.write_bytes(path.read_bytes().replace(b"\nkinds:", b'\nspace units: "cm" "cm" "cm"\nkinds:', 1))
    return path


def without_line(path, pattern):
    path.write_bytes(re.sub(pattern + rb".*\n", b"", path.read_bytes(), count=1))
    return path


@refused("no spacing")
def metaimage_without_spacing(scan, at):
    return without_line(saved(scan, at / "chest.mha"), b"ElementSpacing")


@refused("no spacing")
def nrrd_without_spacing(scan, at):
    return without_line(saved(scan, at / "chest.nrrd"), b"space directions")


@refused("spacing is lost or wrong")
def flattened_chest(scan, at):
    return saved(replace(scan, affine=scan.affine @ np.diag([1.25, 1.25, 0.4, 1])), at / "chest.nii")


@refused("spacing was lost")
def bare_array(scan, at):
    return saved(replace(scan, hu=np.resize(scan.hu[40], (4, 512, 512)), affine=np.eye(4)), at / "chest.nii")


@refused("a projection")
def mip_alone(scan, at):
    return edited(scan, at, ImageType=["DERIVED", "SECONDARY", "AXIAL", "MIP"])


@refused("one is missing")
def missing_slice(scan, at):
    slices = slices_of(scan)
    return write(slices[:3] + slices[4:], at / "series")


@refused("MR, not CT")
def mr(scan, at):
    slices = slices_of(scan)
    for each in slices:
        each.Modality, each.SOPClassUID = "MR", uid.MRImageStorage
    return write(slices, at / "series")


@refused("2D")
def one_dicom_slice(scan, at):
    return write(slices_of(scan)[:1], at / "series")


for name, (change, cause) in {
    "zero_to_one": (lambda hu: (hu + 1000) / 1500, "not CT in Hounsfield units"),
    "bytes": (lambda hu: ((hu + 1000) / 7).astype(np.uint8), "not CT in Hounsfield units"),
    "z_scores": (lambda hu: (hu - hu.mean()) / hu.std(), "not CT in Hounsfield units"),
    "offset": (lambda hu: hu + 1024, "offset by about 1024"),
    "offset_with_padding": (lambda hu: np.where(np.arange(hu.shape[2]) < 9, -2000, hu + 1024), "offset by about 1024"),
    "nan": (lambda hu: np.where(hu == hu.max(), np.nan, hu), "NaN"),
    "flat": (lambda hu: hu[5], "not that of a 3D volume"),
    "one_slice": (lambda hu: hu[5:6], "2D"),
    "four_axes": (lambda hu: np.stack([hu, hu]), "not that of a 3D volume"),
    "no_lungs": (lambda hu: np.where(np.pad(np.ones_like(hu[:, 9:-9, 9:-9]), [(0,), (9,), (9,)]), 40, hu), "no lungs"),
}.items():
    REFUSED[name] = (lambda scan, at, change=change: nifti(change(scan.hu), scan, at / "chest.nii"), cause)


def truncated(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    return path


for suffix in (".nii.gz", ".nii", ".mha", ".nrrd"):
    REFUSED[f"truncated{suffix}"] = (lambda scan, at, s=suffix: truncated(saved(scan, at / f"chest{s}")), "truncated")
REFUSED["truncated_zip"] = (lambda scan, at: truncated(dicom_zip(scan, at)), "truncated")
REFUSED["truncated_slice"] = (
    lambda scan, at: truncated(write(slices_of(scan), at / "s") / "000.dcm").parent,
    "truncated",
)
REFUSED["truncated_jpeg"] = (lambda scan, at: truncated(compressed(scan, at, "JPEG") / "009.dcm").parent, "truncated")


@refused("damaged")
def flipped_bit_in_gzip(scan, at):
    content = bytearray(gzip.compress(saved(scan, at / "plain.nii").read_bytes(), 0))
    content[len(content) // 2] ^= 1
    (at / "chest.nii.gz").write_bytes(content)
    return at / "chest.nii.gz"


def meta_header(at, size="8 8 8", data="LOCAL"):
    lines = ["ObjectType = Image", "NDims = 3", f"DimSize = {size}", "ElementType = MET_SHORT"]
    (at / "chest.mha").write_text("\n".join([*lines, f"ElementDataFile = {data}", ""]))
    return at / "chest.mha"


REFUSED["header_without_data"] = (lambda scan, at: meta_header(at, data="chest.raw"), "data file is missing")
REFUSED["huge_header"] = (lambda scan, at: meta_header(at, size="10000 10000 10000"), "over the limit")
REFUSED["absolute_data"] = (lambda scan, at: meta_header(at, data=saved(scan, at / "other.nii")), "outside")
REFUSED["data_in_parent"] = (lambda scan, at: meta_header(at, data="../chest.raw"), "outside")


@refused("outside")
def nrrd_with_data_elsewhere(scan, at):
    header = f"NRRD0004\ntype: short\ndimension: 3\nsizes: 8 8 8\nencoding: raw\nendian: little\ndata file: {at}/x\n\n"
    (at / "chest.nrrd").write_text(header)
    return at / "chest.nrrd"


@refused("over the limit")
def huge_nifti_header(scan, at):
    header = nibabel.Nifti1Header()
    header.set_data_shape((10000, 10000, 10000))
    (at / "chest.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    return at / "chest.nii.gz"


@refused("over the limit")
def zip_bomb(scan, at):
    with zipfile.ZipFile(at / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.dcm", bytes(100 << 20))
    return at / "bomb.zip"


@refused("path outside it")
def zip_slip(scan, at):
    with zipfile.ZipFile(at / "slip.zip", "w") as archive:
        archive.writestr("../a.dcm", b"a")
    return at / "slip.zip"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return package_with(tmp_path_factory.mktemp("model"))[0]


@pytest.fixture(scope="module")
def served(model):
    with server("lungfusion", "serve", "--model", model, "--max-request-mib", 40) as (url, process):
        yield url, psutil.Process(process.pid)


@pytest.fixture(scope="module")
def clean(phantom, model, tmp_path_factory):
    path = saved(phantom[0], tmp_path_factory.mktemp("clean") / "chest.nii.gz")
    findings = lungfusion.predict(path, model=model).findings
    assert len(findings) >= 3
    return path, findings


def upload(path):
    if path.suffix == ".mhd":
        path = path.parent
    return zipped(path) if path.is_dir() else path


def assert_same(findings, expected):
    findings = pd.DataFrame(findings)
    np.testing.assert_allclose(findings[[*XYZ, "probability"]], expected[[*XYZ, "probability"]], atol=2e-3)
    np.testing.assert_allclose(findings.diameter_mm, expected.diameter_mm, atol=0.11)
    assert findings[["slice", "side"]].to_numpy().tolist() == expected[["slice", "side"]].to_numpy().tolist()


@pytest.fixture
def at(tmp_path):
    (tmp_path / "input").mkdir()
    return tmp_path / "input"


@pytest.mark.parametrize("name", SAME)
def test_same_voxels(name, phantom, at):
    scan = lungfusion.read_scan(SAME[name](phantom[0], at))
    assert np.array_equal(scan.hu, phantom[0].hu)
    np.testing.assert_allclose(scan.affine, phantom[0].affine, atol=1e-4)


QUICK = (".mhd", "dicom_in_a_cluttered_tree")


@pytest.mark.parametrize("name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in SAME])
def test_same_findings(name, phantom, model, clean, at, cli, served):
    path = SAME[name](phantom[0], at)
    outcome = cli("predict", path, "--model", model, "-o", "out")
    assert outcome.status == 0, outcome.err
    assert_same(pd.read_csv("out/findings.csv"), clean[1])
    assert_same(invoke(served[0], upload(path)).json()["predictions"], clean[1])


@pytest.mark.parametrize("name", REFUSED)
def test_refused_with_its_cause(name, phantom, at, cli, served):
    build, cause = REFUSED[name]
    path = build(phantom[0], at)
    message = cli("predict", path, "-o", "out").error()
    assert cause in message and str(path) in message
    (record,) = pd.read_csv("out/scans.csv").itertuples()
    assert record.status == "failed" and cause in record.reason and np.isnan(record.findings)
    assert pd.read_csv("out/scores.csv").empty and not list(Path("out").glob("[!.]*/"))
    reply = invoke(served[0], upload(path), filename=PATIENT + upload(path).name)
    assert reply.status_code == 400 and cause in reply.json()["message"]
    assert len(reply.text) < 500 and PATIENT not in reply.text and "/tmp" not in reply.text


def test_bombs_are_refused_under_a_memory_cap(phantom, at):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20, 1500 << 20))

    paths = [REFUSED[name][0](phantom[0], at) for name in ("huge_header", "huge_nifti_header", "zip_bomb")]
    result = subprocess.run(
        ["lungfusion", "predict", *paths, "-o", "out"], preexec_fn=cap, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert ["over the limit" in line for line in result.stderr.splitlines()] == [True] * 3


def test_a_decoders_own_complaints_stay_off_standard_error(phantom, at):
    path = truncated(saved(phantom[0], at / "chest.mha"))
    assert len(run("lungfusion", "predict", path, "-o", "out", status=1).splitlines()) == 1


def test_gantry_tilt_keeps_true_positions(phantom, at):
    scan, nodules = phantom
    # Each slice starts one row later than the last, as under a tilted gantry.
    rows = np.pad(scan.hu, [(0, 0), (len(scan.hu), 0), (0, 0)], constant_values=-1000)
    hu = np.stack([np.roll(plane, -(k // 4), axis=0) for k, plane in enumerate(rows)])[::4]
    affine = scan.affine @ np.array([[1, 0, 0, 0], [0, 1, 1, -len(scan.hu)], [0, 0, 4, 0], [0, 0, 0, 1]])
    read = lungfusion.read_scan(write(slices_of(replace(scan, hu=hu, affine=affine)), at))
    indices = np.rint(read.world_to_voxel(nodules[XYZ])).astype(int)
    original = np.rint(scan.world_to_voxel(read.voxel_to_world(indices))).astype(int)
    assert (read.hu[tuple(indices.T[::-1])] == scan.hu[tuple(original.T[::-1])]).all()


def test_three_spacings_in_dicom(phantom, at):
    scan = replace(phantom[0], affine=np.diag([0.7, 0.9, 2.0, 1]))
    np.testing.assert_allclose(lungfusion.read_scan(write(slices_of(scan), at)).affine, scan.affine)


@pytest.mark.slow
def test_two_series_in_one_folder_are_both_read(phantom, model, clean, at, cli, served):
    write(slices_of(phantom[0]) + slices_of(phantom[0], "1.2.3"), at)
    assert cli("predict", at, "--model", model, "-o", "out").status == 0
    for findings in (
        pd.read_csv("out/findings.csv"),
        pd.DataFrame(invoke(served[0], zipped(at)).json()["predictions"]),
    ):
        for series in (SERIES, "1.2.3"):
            assert_same(findings[findings.seriesuid == series], clean[1])
    with pytest.raises(lungfusion.InputError, match="2 CT series"):
        lungfusion.read_scan(at)


def test_candidates_over_http(phantom, clean, served):
    path, findings = clean
    points = findings[XYZ].iloc[:2]
    spreadsheet = "My marks\r\n" + points.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    for form in (spreadsheet, points.to_numpy().tolist(), points.assign(seriesuid="chest").to_dict("records")):
        assert_same(invoke(served[0], path, candidates=form).json()["predictions"], findings.iloc[:2])
    edge = invoke(served[0], path, candidates=[phantom[0].bounds()[0].tolist()])
    assert edge.json()["predictions"] == [] and edge.json()["scans"][0]["findings"] == 0
    for form, cause in [([[0, 0, 9000]], "outside the scan"), ("coordX,coordY,coordZ\n1,nan,3", "row 2"), (7, "CSV")]:
        reply = invoke(served[0], path, candidates=form)
        assert reply.status_code == 400 and cause in reply.json()["message"]


def test_filename_never_names_a_file_on_the_server(clean, served, at):
    reply = invoke(served[0], clean[0], filename=f"{at}/=1+1.nii.gz").json()["predictions"]
    assert {finding["seriesuid"] for finding in reply} == {"=1+1"}
    assert not list(at.iterdir())
    named = {"dataframe_records": [{"scan": "", "filename": str(clean[0])}]}
    assert requests.post(f"{served[0]}/invocations", json=named).status_code == 400


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from([*XYZ, "seriesuid", ""]), inner),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def cube(phantom, tmp_path_factory):
    corner = phantom[0].around(phantom[1][XYZ].to_numpy()[0], 8)
    return saved(replace(corner, affine=np.diag([*corner.spacing, 1])), tmp_path_factory.mktemp("cube") / "cube.nii")


@given(
    changes=st.dictionaries(st.sampled_from(["scan", "filename", "candidates", "other"]), JSON_VALUES, max_size=2),
    stem=st.text(),
    rows=st.lists(st.lists(st.floats(0, 16) | JSON_VALUES, min_size=3, max_size=3), max_size=2),
)
def test_any_upload_gets_findings_or_a_refusal(served, cube, changes, stem, rows):
    scan = base64.b64encode(cube.read_bytes()).decode()
    record = {"scan": scan, "filename": f"{stem}.nii", "candidates": rows} | changes
    reply = requests.post(f"{served[0]}/invocations", json={"dataframe_records": [record]})
    assert (reply.status_code, list(reply.json())) in [
        (200, ["predictions", "scans"]),
        (400, ["error_code", "message"]),
    ]
    assert scan[:40] not in reply.text


def test_bad_requests_get_short_replies_and_leave_the_server_up(clean, served):
    url, scan = f"{served[0]}/invocations", base64.b64encode(clean[0].read_bytes()).decode()
    bodies = [
        {"inputs": {"scan": [scan], "filename": ["a.nii.gz"]}},
        {"dataframe_records": [{"scan": scan}]},
        {"dataframe_records": [{"scan": scan[:-3] + "!", "filename": "a.exe"}]},
        {"dataframe_records": [{"scan": 7, "filename": scan}]},
        {"dataframe_records": []},
        [scan],
    ]
    as_json = {"Content-Type": "application/json"}
    for data in [*map(json.dumps, bodies), scan, b"\xff\xfe", "[" * 100_000]:
        reply = requests.post(url, data=data, headers=as_json)
        assert reply.status_code == 400 and len(reply.text) < 400 and scan[:20] not in reply.text
    assert requests.post(url, data=scan).status_code == 415
    for data in (bytes(41 << 20), (bytes(1 << 20) for _ in range(41)), "[" + "0," * 2_000_000 + "0]"):
        assert requests.post(url, data=data, headers=as_json).status_code == 413
    assert_same(invoke(served[0], clean[0]).json()["predictions"], clean[1])


@pytest.mark.slow
def test_eight_clients_get_their_own_answers_in_bounded_memory(phantom, clean, served, at):
    url, process = served

    def ask(shift):
        moved = phantom[0].affine.copy()
        moved[0, 3] += shift
        reply = invoke(url, saved(replace(phantom[0], affine=moved), at / f"{shift}.mha"))
        assert_same(reply.json()["predictions"], clean[1].assign(coordX=clean[1].coordX + shift))
        return process.memory_info().rss

    alone = ask(0)
    with ThreadPoolExecutor(8) as clients:
        assert max(clients.map(ask, range(10, 90, 10))) < alone + (500 << 20)
