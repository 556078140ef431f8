import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import raw_data
from dicom_files import PATIENT, SERIES, slices_of, write
from hypothesis import given
from hypothesis import strategies as st

from lungfusion import load_model
from lungfusion.datasets.labelled_folder import open_labelled
from lungfusion.datasets.phantom import make_phantom
from lungfusion.datasets.prepare import prepare
from lungfusion.datasets.settings import Source
from lungfusion.datasets.splitting import SplitSettings, make_split
from lungfusion.datasets.store import open_store
from lungfusion.detection.scoring import Scoring
from lungfusion.errors import InputError
from lungfusion.evaluation.scored import score_patients
from lungfusion.evaluation.scores import intensity_baseline
from lungfusion.tables import XYZ


def prepared(workers=1, **source):
    prepare(Path("raw"), [Source(**source)], Path("store"), workers=workers)
    return open_store("store")


def assert_holds(store, truth, atol=1e-9):
    ours = store.nodules.assign(seriesuid=store.volumes.seriesuid[store.nodules.volume].to_numpy())
    ours, truth = (rows.sort_values(["seriesuid", "coordZ"]) for rows in (ours, truth))
    np.testing.assert_allclose(ours[XYZ], truth[XYZ], atol=atol)
    for volume, point in zip(ours.volume, ours[XYZ].to_numpy(), strict=True):
        assert store.scan(volume).around(point, 0).hu.mean() > -700


def test_luna16_as_it_unzips():
    truth = raw_data.luna16(Path("raw"), 2)
    shutil.copytree("raw/subset0", "raw/seg-lungs-LUNA16")
    store = prepared(kind="luna16", candidates="candidates_V2.csv")
    assert_holds(store, truth)
    assert store.candidates["class"].value_counts().tolist() == [len(truth)] * 2
    assert store.volumes.patient_id.str.startswith("LIDC-IDRI-").all() and store.volumes.subset.min() >= 0


def test_lidc_with_the_finder_and_with_balanced_marks():
    truth = raw_data.lidc(Path("raw"), 2)
    store = prepared(kind="lidc")
    assert_holds(store, truth, atol=0.6)
    assert set(store.nodules.agreement) == {3} and len(store.excluded) == 2 * len(truth)
    assert not store.candidates.scored[store.candidates.centred].any()
    marks = prepared(kind="lidc", candidates="marks", min_readers=1, balanced=True).candidates
    assert marks["class"].value_counts().tolist() == [len(truth)] * 2


def test_an_unreadable_scan_stops_or_is_listed():
    raw_data.lidc(Path("raw"), 2)
    next(Path("raw").rglob("020.dcm")).unlink()
    with pytest.raises(InputError, match="one is missing"):
        prepared(kind="lidc")
    assert not Path("store").exists()
    assert len(prepared(kind="lidc", skip_unreadable=True).volumes) == 1
    assert "one is missing" in Path("store/store.json").read_text()


def test_own_scans_in_any_format_with_local_workers(phantom):
    truth = raw_data.own(Path("raw"), 2)
    write(slices_of(phantom[0]), Path("raw/healthy"))
    with pytest.raises(InputError, match=f"no label names {SERIES}"):
        prepared(kind="points")
    Path("raw/patients.csv").write_text(f"seriesuid,patient_id\n{SERIES},{PATIENT}\n")
    store = prepared(workers=2, kind="points")
    assert_holds(store, truth)
    assert set(store.volumes.patient_id) == {"p0", "p1", PATIENT}
    assert prepared(workers=1, kind="points").digest == store.digest


def test_a_labelled_folder_opens_as_the_store_that_prepare_makes_and_leaves_nothing():
    truth = raw_data.own(Path("raw"), 1)
    whole = prepared(kind="points")
    shutil.rmtree(".lungfusion")
    with open_labelled("raw") as store:
        assert_holds(store, truth)
        assert store.volumes.equals(whole.volumes) and store.candidates.empty and not store.listed_scans()
    assert not store.folder.exists() and sorted(path.name for path in Path().iterdir()) == ["raw", "store"]
    with open_labelled("store") as store:
        assert store.digest == whole.digest
    assert store.folder.exists()


def test_a_label_of_class_zero_is_a_negative_to_train_on():
    labels = raw_data.own(Path("raw"), 1).assign(**{"class": 1})
    pd.concat([labels, labels[:1].assign(coordY=labels.coordY[0] + 12, **{"class": 0})]).to_csv("raw/labels.csv")
    store = prepared(kind="points")
    assert len(store.nodules) == len(labels)
    assert store.candidates[~store.candidates.scored]["class"].tolist() == [1] * len(labels) + [0]


def test_own_labels_that_fit_no_scan_are_refused():
    truth = raw_data.own(Path("raw"), 1)
    truth.assign(seriesuid="typo").to_csv("raw/labels.csv")
    with pytest.raises(InputError, match="row 2 names no scan"):
        prepared(kind="points")
    truth.assign(label=0).to_csv("raw/labels.csv")
    with pytest.raises(InputError, match="which rows are nodules"):
        prepared(kind="points")
    truth.assign(coordZ=5000).to_csv("raw/labels.csv")
    with pytest.raises(InputError, match="row 2 lies outside"):
        prepared(kind="points")


def test_one_scan_under_two_names_is_refused():
    raw_data.own(Path("raw"), 1)
    shutil.copy("raw/phantom-4-0.nrrd", "raw/copy.nrrd")
    Path("raw/patients.csv").write_text("seriesuid,patient_id\ncopy,another\n")
    with pytest.raises(InputError, match="given twice"):
        prepared(kind="points")


def test_phantoms_are_seeded_varied_and_beyond_a_threshold():
    assert (make_phantom(1, 2)[0].hu == make_phantom(1, 2)[0].hu).all()
    phantoms = [make_phantom(0, index) for index in range(5)]
    assert len({tuple(np.sign(scan.affine[:3, :3]).ravel()) for scan, _ in phantoms}) > 2
    assert set(pd.concat(nodules for _, nodules in phantoms).texture) == {"solid", "ground_glass", "wall_attached"}
    Path("raw").write_text("patients: 5\n")
    store = prepared(kind="phantoms", found_per_scan=60)
    assert (
        intensity_baseline(score_patients(load_model().with_settings(scoring=Scoring(candidates_per_scan=60)), store))
        .froc()
        .cpm()
        < 0.5
    )


def fake_store(patients, subsets=-1):
    volumes = pd.DataFrame({"patient_id": patients, "kind": "scan", "subset": subsets})
    return SimpleNamespace(volumes=volumes, nodules=pd.DataFrame({"volume": volumes.index[::2]}), digest="")


@given(st.integers(12, 60), st.integers(1, 5), st.integers(0, 99))
def test_splits_part_the_patients_and_test_each_once(count, folds, seed):
    patients = [f"p{index % count}" for index in range(count + 7)]
    split = make_split(fake_store(patients), SplitSettings(folds=folds, seed=seed))["folds"]
    for fold in split.values():
        assert sorted(fold["train"] + fold["validation"] + fold["test"]) == sorted(set(patients))
        assert set() < set(fold["fusion"]) < set(fold["train"])
    if folds > 1:
        assert sorted(patient for fold in split.values() for patient in fold["test"]) == sorted(set(patients))


def test_a_patient_in_two_official_subsets_stays_whole():
    store = fake_store(list("aabcdefg"), [2, 6, 2, 2, 6, 6, 6, -1])
    folds = make_split(store, SplitSettings(folds="subsets", refit=False))["folds"]
    assert [fold["test"] for fold in folds.values()] == [list("abc"), list("def")]
