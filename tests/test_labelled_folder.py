"""Which label belongs to which scan, and what becomes of each input."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
import raw_data
import SimpleITK
from dicom_files import SERIES, write, zipped
from label_files import (
    DATA,
    LARGE,
    SMALL,
    THIRD,
    chest,
    dicom_chest,
    images_of,
    inside,
    itk_image,
    markup,
    opened,
    places,
    save_highdicom,
    save_itk,
    save_markups,
    truth,
)
from lidc_files import nodule, reading, square

from lungfusion.datasets.prepare import prepare
from lungfusion.datasets.settings import Source
from lungfusion.datasets.store import open_store
from lungfusion.errors import InputError
from lungfusion.tables import XYZ


def table(name, header, *rows):
    (DATA / name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))


def points(*rows, name="labels.csv"):
    table(name, "seriesuid,coordX,coordY,coordZ,class", *([scan, *lesion[0], 1] for scan, lesion in rows))


def volume(path, seed=0):
    scan = chest(seed=seed)
    save_itk(itk_image(scan.hu, scan), DATA / path)


def mask(path, *lesions):
    save_itk(
        itk_image(sum(n * inside(chest(), each) for n, each in enumerate(lesions, 1)).astype("u1"), chest()),
        DATA / path,
    )


def by_scan(store):
    """Each scan's nodules, as the letters of the lesions that they are centred on."""
    known = {"L": LARGE[0], "S": SMALL[0], "T": THIRD[0]}
    found = dict.fromkeys(store.volumes.seriesuid, "")
    for row in store.nodules.sort_values("coordX").itertuples():
        (letter,) = (key for key in known if np.linalg.norm(known[key] - row[1:4]) < 1)
        found[store.volumes.seriesuid[row.volume]] += letter
    return {name: "".join(sorted(letters)) for name, letters in found.items()}


def prepared(**source):
    prepare(DATA, [Source(**source)], Path("store"), workers=1)
    return open_store("store")


def marks(**source):
    """Without the finder, which needs lungs."""
    return prepared(kind="lidc", candidates="marks", min_readers=1, **source)


def test_a_scan_that_nothing_names_stops_the_run_until_it_is_listed():
    for seed, name in enumerate("abcd"):
        volume(f"{name}.mha", seed)
    points(("a", LARGE))
    save_itk(itk_image(np.zeros(chest().hu.shape, bool), chest()), DATA / "masks/b.nrrd")
    with pytest.raises(InputError, match=r"no label names c, d; .*patients\.csv"):
        opened(skip_unreadable=True)
    table("patients.csv", "c")
    table("unused.csv", "seriesuid", "d")
    store, _ = opened()
    assert by_scan(store) == {"a": "L", "b": "", "c": ""} and store.left_out == ("d.mha: d is not to be used",)
    table("patients.csv", "SeriesUID,Patient ID", "ap", "cp")
    assert opened()[0].volumes.patient_id.tolist() == ["p", "b", "p"]


@pytest.mark.parametrize("name", ["masks/a.npy", "Scene.mrb", "corrections/findings.xlsx", "masks/a/F.json"])
def test_labels_in_an_unknown_format_do_not_become_negatives(name):
    volume("a.mha")
    table("patients.csv", "seriesuid,patient_id", "ap")
    (DATA / name).parent.mkdir(parents=True, exist_ok=True)
    (DATA / name).write_text("lesions")
    with pytest.raises(InputError, match=f"{name}: is in no format"):
        opened()
    (DATA / name).unlink()
    table("patients.csv", "scan;patient", ["a;p"])
    with pytest.raises(InputError, match="names none of the scans"):
        opened()


def test_outlines_of_organs_do_not_label_a_scan_and_other_names_need_a_role():
    scan, images = dicom_chest()
    save_highdicom({"Lung": scan.hu < -500}, images, DATA / "organs.dcm")
    with pytest.raises(InputError, match="no label names"):
        opened()
    drawn = {"Rundherd 1": inside(scan, LARGE), "Verödung": inside(scan, SMALL), "nodule?": inside(scan, THIRD)}
    save_highdicom(drawn, images, DATA / "read.dcm")
    with pytest.raises(InputError, match=r"read\.dcm: is 'Rundherd 1' a lung lesion"):
        opened()
    table("structures.csv", "name;role", ["rundherd *;Part-solid"], ["Vero\u0308dung;excluded"], ["nod*;ignore"])
    store, (lesion,) = opened()
    assert by_scan(store) == {SERIES: "L"} and lesion.type == "part_solid" and store.nodules.type.tolist() == [1]
    np.testing.assert_allclose(store.excluded[XYZ], [SMALL[0]], atol=0.3)
    assert store.left_out == ("organs.dcm: outlines no lesion",)


@pytest.mark.parametrize(
    ("channel", "labels"),
    [("", {"0": "background", "1": "cancer", "2": "lung"}), ("_0000", {"background": 0, "tumor": [1], "heart": 2})],
)
def test_the_decathlons_and_nnunets_layouts(channel, labels):
    for seed, name in enumerate(["imagesTr/lung_001", "imagesTr/lung_003", "imagesTs/lung_002"]):
        volume(f"{name}{channel}.nii.gz", seed)
    mask("labelsTr/lung_001.nii.gz", LARGE, SMALL)
    mask("labelsTr/lung_003.nii.gz", THIRD)
    (DATA / "labelsTr/._lung_001.nii.gz").write_bytes(b"left by macOS")
    (DATA / "dataset.json").write_text(json.dumps({"labels": labels}))
    store, _ = opened()
    assert by_scan(store) == {f"lung_001{channel}": "L", f"lung_003{channel}": "T"}
    assert [line.split(":")[0] for line in store.left_out] == [f"imagesTs/lung_002{channel}.nii.gz"]


def test_every_patients_file_may_have_the_same_name():
    for seed, name in enumerate(["p1", "p2", "p3", "p4", "5"]):
        volume(f"scans/{name}/ct.nii.gz", seed)
    mask("scans/p1/segmentation.nii.gz", LARGE)
    mask("scans/p2/ct_mask.nii.gz", SMALL)
    save_markups(DATA / "scans/p2/5.mrk.json", markup("Fiducial", [THIRD[0]]))
    mask("masks/p3/first.nrrd", THIRD)
    points(("p4_ct", SMALL), ("5", LARGE))
    names = [f"scans_{name}_ct" for name in ("5", "p1", "p2", "p3", "p4")]
    assert by_scan(opened()[0]) == dict(zip(names, ["L", "L", "ST", "T", "S"], strict=True))
    points(("ct", SMALL))
    with pytest.raises(InputError, match="ct could mean scans_5_ct, scans_p1_ct"):
        opened()
    points(("p4", SMALL), ("5", LARGE))
    mask("masks/p9.nii.gz", THIRD)
    with pytest.raises(InputError, match=r"p9\.nii\.gz: names no scan"):
        opened()


def test_rows_and_several_readers_outlines_of_one_lesion_are_one_nodule():
    scan, images = dicom_chest()
    for reader, scale in enumerate((0.7, 1, 1.2)):
        save_highdicom({"nodule": inside(scan, (LARGE[0], scale * LARGE[1]))}, images, DATA / f"{reader}.dcm")
    speck = (THIRD[0], np.full(3, 0.9))
    mask("masks/ct.nii.gz", SMALL, speck)
    edge, centre = LARGE[0] + [9, 0, 0], LARGE[0] + 1
    rows = [[*edge, 1, "", "calcified"], [*centre, 1, "", ""], [*SMALL[0], 1, 7.5, "benign"], [*LARGE[0], 0, "", ""]]
    table("labels.csv", "seriesuid,coordX,coordY,coordZ,class,diameter_mm,type", *([SERIES, *row] for row in rows))
    store, lesions = opened()
    assert [places(lesion.points) for lesion in lesions] == truth(scan, LARGE, SMALL, speck)
    assert by_scan(store) == {SERIES: "LS"} and store.nodules.sized.all()
    np.testing.assert_allclose(store.nodules.diameter_mm, [lesions[0].diameter_mm, 7.5])
    assert [lesion.type for lesion in lesions] == ["calcified", None, None]
    np.testing.assert_allclose(store.excluded[XYZ], [THIRD[0]], atol=0.6)


def two_phases(folder):
    first, second = images_of(chest()), images_of(chest(seed=1))
    for number, phase in enumerate((first, second), start=1):
        for each in phase:
            each.AcquisitionNumber, each.SOPInstanceUID = number, f"{each.SOPInstanceUID}.{number}"
    write(first + second, folder)
    return first, second


def test_the_phases_of_one_series_are_scans_of_their_own():
    _, second = two_phases(DATA / "ct")
    points((SERIES, LARGE))
    with pytest.raises(InputError, match=f"could mean {SERIES}_1, {SERIES}_2"):
        opened()
    points((f"{SERIES}_1", LARGE))
    save_highdicom({"nodule": inside(chest(), SMALL)}, second, DATA / "seg.dcm")
    store, _ = opened()
    assert by_scan(store) == {f"{SERIES}_1": "L", f"{SERIES}_2": "S"} and store.volumes.patient_id.nunique() == 1
    (DATA / "a.xml").write_text(reading(SERIES, nodule(square(20, 20, 5, -100))))
    with pytest.raises(InputError, match="does not say which was read"):
        marks()


def study(folder):
    """A series, with a MIP, a coronal reformat and a radiograph. Its reading marks the large lesion."""
    dicom_chest(folder=folder / "axial")
    changes = {"ImageType": ["DERIVED", "SECONDARY", "MIP"]}, {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED"]}
    for name, scan, change in zip(["mip", "coronal"], [chest(seed=1), chest("coronal")], changes, strict=True):
        for each in (images := images_of(scan, f"1.2.{len(name)}")):
            each.update(change)
        write(images, folder / name)
    (radiograph, *_) = images_of(chest(), "1.2.9")
    radiograph.update({"Modality": "DX", "SOPClassUID": "1.2.840.10008.5.1.4.1.1.1.1", "StudyInstanceUID": "1.9"})
    write([radiograph], folder / "xray")
    (DATA / "a.xml").write_text(reading(SERIES, nodule(square(20, 20, 5, -100))))
    return radiograph


def test_projections_reformats_and_radiographs_are_left_out_with_the_reason():
    radiograph = study(DATA / "p1")
    points((SERIES, LARGE))
    for store in (opened()[0], marks()):
        assert by_scan(store) == {SERIES: "L"} and not store.skipped
        assert [line.split(",")[0] for line in store.left_out] == [
            "p1/coronal: is a reformat",
            "p1/mip: is a projection such as a MIP",
            "p1/xray: holds DX",
        ]
    radiograph.update({"PatientID": "another", "SeriesInstanceUID": "1.2.8"})
    write([radiograph], DATA / "p2")
    assert len(marks().left_out) == 4
    with pytest.raises(InputError, match="p2: holds DX, not CT"):
        opened()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_archives_are_read_with_their_labels_and_each_failure_is_listed(scratch):
    for seed in range(5):
        write(images := images_of(chest(seed=seed), f"1.2.{seed}"), Path("packed", f"p{seed}"))
        save_highdicom({"nodule": inside(chest(), LARGE)}, images, Path("packed", f"p{seed}", "seg.dcm"))
    save_markups(Path("packed/p1/F.mrk.json"), markup("Fiducial", [SMALL[0]]))
    Path("packed/p2/010.dcm").unlink()
    DATA.mkdir()
    Path("packed/p3").rename(DATA / os.fsdecode(b"M\xfcller"))
    whole = zipped(Path("packed/p4").rename("p4")).read_bytes()
    (DATA / "p4.zip").write_bytes(whole[: len(whole) // 2])
    zipped(Path("packed/p0"))
    shutil.rmtree("packed/p0")
    shutil.make_archive(str(DATA / "cohort"), "gztar", "packed")
    (DATA / "notes").mkdir()
    points(("1.2.4", THIRD))
    with pytest.raises(InputError, match=r"p4\.zip: is a damaged"):
        opened()
    store, _ = opened(skip_unreadable=True)
    assert by_scan(store) == {"1.2.0": "L", "1.2.1": "LS", "1.2.3": "L"}
    assert sorted(line.split(": ")[0] for line in store.skipped) == [
        "data/cohort.tar.gz/p2",
        "data/labels.csv",
        "data/p4.zip",
    ]
    assert store.left_out == ("notes: holds no CT series",) and not list(scratch.iterdir())


def test_an_error_names_the_file_in_its_archive_and_leaves_nothing_unpacked(scratch):
    dicom_chest(folder=Path("p/ct"))
    save_markups(Path("p/F.mrk.json"), markup("Fiducial", [np.full(3, 900.0)]))
    shutil.make_archive(str(DATA / "p"), "zip", "p")
    with pytest.raises(InputError, match=r"^data/p\.zip/F\.mrk\.json: a lesion lies outside"):
        opened()
    assert not list(scratch.iterdir())


def test_a_scan_whose_label_file_is_damaged_is_not_used_without_it():
    volume("a.mha")
    volume("b.mha", 1)
    points(("a", LARGE), ("b", LARGE))
    (DATA / "b.mrk.json").write_text('{"markups": [')
    store, _ = opened(skip_unreadable=True)
    assert by_scan(store) == {"a": "L"} and "b.mrk.json: not valid JSON" in store.skipped[0]


@pytest.mark.parametrize("anonymised", ["blank", "each its own"])
def test_a_series_without_a_uid_goes_by_its_folder_or_its_images(anonymised):
    images = images_of(chest())
    save_highdicom({"nodule": inside(chest(), SMALL)}, images, DATA / "masks/1.dcm")
    for each in images:
        each.SeriesInstanceUID = "" if anonymised == "blank" else each.SOPInstanceUID + ".1"
    write(images, DATA / "p1")
    points(("p1", LARGE))
    assert list(by_scan(opened()[0]).values()) == ["LS"]


def without_preamble(images):
    (DATA / "ct").mkdir(parents=True)
    for number, each in enumerate(images):
        pydicom.dcmwrite(DATA / f"ct/IM{number}", pydicom.Dataset(each), implicit_vr=True, little_endian=True)


def with_a_reference_image(images):
    reference = images_of(chest("coronal"))[3]
    reference.update({"SOPInstanceUID": "1.9.9", "ImageType": ["DERIVED", "SECONDARY", "REFORMATTED"]})
    write([*images, reference], DATA / "ct")


def with_a_rendering(images):
    rendering = images_of(chest(), "1.9")[0]
    del rendering.ImagePositionPatient, rendering.PixelSpacing
    write([*images, rendering], DATA / "ct")


def with_odd_fields(images):
    for each in images:
        each.update({"SpacingBetweenSlices": 0, "RescaleSlope": None, "SOPClassUID": "2.25.123"})
    write(images, DATA / "ct")


def step_and_shoot(images):
    for k, each in enumerate(images):
        each.AcquisitionNumber = k // 8
    write(images, DATA / "ct")


def twice(images):
    zipped(write(images, DATA / "ct"))
    write(images, DATA / "ct copy")


@pytest.mark.parametrize(
    "export", [without_preamble, with_a_reference_image, with_a_rendering, with_odd_fields, step_and_shoot, twice]
)
def test_odd_exports_give_the_same_scan_and_nodule(export):
    export(images_of(chest()))
    points((SERIES, LARGE))
    (DATA / "a.xml").write_text(reading(SERIES, nodule(square(20, 20, 5, -100))))
    own, store = opened()[0], marks()
    assert by_scan(own) == by_scan(store) == {SERIES: "L"} and own.volumes.hash[0] == store.volumes.hash[0]
    np.testing.assert_array_equal(store.scan(0).hu, chest().hu)


def test_a_rerun_sees_a_changed_label_and_a_broken_scan_leaves_the_last_store_whole():
    dicom_chest()
    points((SERIES, THIRD), name="candidates.csv")
    for lesion, letter in ((LARGE, "L"), (SMALL, "S")):
        mask("masks/ct.nrrd", lesion)
        assert by_scan(prepared(kind="points", candidates="candidates.csv")) == {SERIES: letter}
    (DATA / "ct/004.dcm").write_bytes((DATA / "ct/004.dcm").read_bytes()[:-99])
    with pytest.raises(InputError, match=r"004\.dcm: is a truncated"):
        prepared(kind="points", candidates="candidates.csv")
    assert by_scan(open_store("store")) == {SERIES: "S"}


def test_lidcs_outlines_on_unevenly_spaced_images_are_whole_and_keep_their_volume():
    images = [images_of(chest())[k] for k in (0, 2, 4, 6, 8, 10, 12, 13, 14, 15, 16, 17, 18, 19, 20)]
    write(images, DATA / "ct")
    (DATA / "a.xml").write_text(reading(SERIES, nodule(*(square(20, 20, 5, z) for z in (-112, -108, -104, -100)))))
    store = marks()
    lesion = store.lesion(0)
    assert lesion.mask.values.shape == (8, 9, 9) and lesion.mask.values.all()
    assert store.nodules.diameter_mm[0] == pytest.approx(np.cbrt(6 * 81 * 0.8 * 16 / np.pi))
    assert "interpolated" in store.scan(0).cautions[0]


def test_luna16_accounts_for_archives_strangers_and_candidates_without_a_scan(capsys):
    for seed, name in enumerate(["subset0/a.mhd", "subset1/b.mhd", "subset1/c.mhd", "other.nii.gz"]):
        volume(name, seed)
    zipped(DATA / "subset0"), zipped(DATA / "subset1"), shutil.rmtree(DATA / "subset1")
    table("annotations.csv", "seriesuid,coordX,coordY,coordZ,diameter_mm", ["b", *LARGE[0], 16])
    points(("a", SMALL), ("x", SMALL), ("y", SMALL), name="candidates.csv")
    store = prepared(kind="luna16", candidates="candidates.csv")
    assert by_scan(store) == {"a": "", "b": "L", "c": ""} and len(store.candidates) == 1
    assert store.left_out[0].startswith("other.nii.gz: is no .mhd scan")
    said = capsys.readouterr()
    assert "2 of 3 rows name no scan" in said.err and "1 left out" in said.out
    header = DATA / "subset0/a.mhd"
    header.write_text("".join(line for line in header.read_text().splitlines(True) if "ElementSpacing" not in line))
    with pytest.raises(InputError, match=r"a\.mhd: its header gives no spacing"):
        prepared(kind="luna16", candidates="candidates.csv")


def test_a_chest_whose_spacing_was_lost_is_refused_also_without_the_finder():
    labels = raw_data.own(DATA, 1)
    image = SimpleITK.ReadImage(path := next(DATA.glob("*.nrrd")))
    image.SetSpacing(np.multiply(image.GetSpacing(), 3).tolist())
    save_itk(image, path)
    labels[:0].to_csv(DATA / "labels.csv")
    table("patients.csv", path.stem)
    with pytest.raises(InputError, match="spacing is lost or wrong"):
        opened()
