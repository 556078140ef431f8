"""Splits as patients come and go, and how a lineage remembers them."""

import hashlib
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lungfusion.datasets.splitting import SplitSettings, make_split
from lungfusion.errors import InputError
from lungfusion.files import hash_values
from lungfusion.tracking.patients import SECRET, record_patients, seen_patients


def store_of(numbers, with_nodules=2, name="p", scan=""):
    volumes = pd.DataFrame({"patient_id": [f"{name}{each}" for each in numbers], "kind": "scan", "subset": -1})
    volumes["seriesuid"] = scan + volumes.patient_id + ".nii"
    volumes["hash"] = [hashlib.md5(each.encode()).hexdigest() for each in volumes.seriesuid]
    nodules = pd.DataFrame({"volume": volumes.index[::with_nodules]})
    return SimpleNamespace(volumes=volumes, nodules=nodules, digest=hash_values(list(numbers)))


def places(split):
    return {
        (patient, fold, part)
        for fold, parts in split["folds"].items()
        for part, patients in parts.items()
        for patient in patients
    }


@given(st.integers(10, 30), st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(1, 4), st.integers(0, 99))
def test_nobody_moves_when_patients_are_added_relabelled_or_taken_out(count, additions, folds, seed):
    settings = SplitSettings(folds=folds, seed=seed)
    split = make_split(store_of(range(count)), settings)
    for added in additions:
        before, known = places(split), {f"p{number}" for number in range(count)}
        count += added
        split = make_split(store_of(range(count), with_nodules=added), settings, split)
        assert {place for place in places(split) if place[0] in known} == before
        for fold in split["folds"].values():
            assert len(fold["train"] + fold["validation"] + fold["test"]) == count
    everyone, fewer = store_of(range(count)), make_split(store_of(range(1, count)), settings, split)
    assert places(fewer) == {place for place in places(split) if place[0] != "p0"}
    other = make_split(everyone, SplitSettings(folds=5, seed=seed + 1), fewer)
    assert make_split(everyone, settings, other) == split | {"store": everyone.digest}


@pytest.mark.parametrize(("folds", "sizes"), [(1, [68, 12, 20]), (4, [64, 11, 25])])
def test_the_shares_hold_when_patients_come_one_at_a_time(folds, sizes):
    split = None
    for count in range(12, 101):
        split = make_split(store_of(range(count)), SplitSettings(folds=folds), split)
    parts = [len(split["folds"]["0"][part]) for part in ("train", "validation", "test")]
    assert parts == pytest.approx(sizes, abs=0 if folds == 1 else 3)


def test_a_split_of_the_first_release_is_kept_and_other_data_starts_afresh():
    old = make_split(store_of(range(20)), SplitSettings())
    del old["arrivals"]
    grown = make_split(store_of(range(31)), SplitSettings(), old)
    assert places(old) < places(grown)
    other = store_of(range(7), name="q")
    assert make_split(other, SplitSettings(), grown)["folds"] == make_split(other, SplitSettings())["folds"]


def test_a_patient_is_known_by_id_in_another_scan_and_has_no_plain_hash():
    first = record_patients(store_of([1]))
    record = record_patients(store_of([2]), earlier=first)
    assert seen_patients(store_of([1, 2, 3], scan="later-"), {"seen": record}) == {"p1", "p2"}
    assert len({each.partition(":")[0] for each in record if ":" in each}) == 1
    assert not {hash_values(name)[:16] for name in ("p1", "p1.nii")} & {each[-16:] for each in record}
    # Another model's record of the same patient shares only the voxels' hash.
    assert len({*first} & {*record_patients(store_of([1, 3]))}) == 1
    assert seen_patients(store_of([1, 2]), {"seen": [hash_values("p2")[:16]]}) == {"p2"}  # format 1


def test_a_record_made_with_a_secret_cannot_be_tried_without_it(monkeypatch):
    plain = record_patients(store_of([1]))
    monkeypatch.setenv(SECRET, "ours")
    lineage, later = {"seen": record_patients(store_of([2]), earlier=plain)}, store_of([1, 2, 3], scan="later-")
    assert seen_patients(later, lineage) == {"p1", "p2"}
    for secret in ("theirs", ""):
        monkeypatch.setenv(SECRET, secret)
        with pytest.raises(InputError, match=SECRET):
            seen_patients(later, lineage)
