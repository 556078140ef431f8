"""Work out from the headers what DICOM files hold: which images are scans to read, and why the rest are not."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lungfusion.files import hash_values
from lungfusion.scans.entry import Entry
from lungfusion.scans.image import DAMAGED, NOT_A_SLICE, Image
from lungfusion.scans.passes import MIN_SLICES, by_position, grouped, split_passes
from lungfusion.scans.placement import Placement

SAME_STEPS_MM = 1e-3
MIN_NAMELESS_SLICES = 10  # beside a proper series; fewer are key images
TOO_FEW = "its slices lie at fewer than three positions, so it is 2D; give a whole series"


def sort_images(images: Sequence[Image]) -> list[Entry]:
    """An entry for each volume, for each series that has none, and for each folder of copies."""
    nameless_damage = [image for image in images if image.traits.problem == DAMAGED and not image.traits.series]
    damage_in = {image.folder: image for image in reversed(nameless_damage)}
    rest = [image for image in images if image.traits.problem != DAMAGED or image.traits.series]
    entries = [
        _with_damage(entry, damage_in) for name, series in _by_series(rest) for entry in _volumes_and_rest(name, series)
    ]
    blamed = {entry.culprit for entry in entries}
    for image in damage_in.values():
        if _path(image) not in blamed:
            entries.append(_dicom_entry(Path(image.folder).name, [image]).failed("damaged", DAMAGED, _path(image)))
    return _with_errors(_without_reformats(entries))


def _by_series(images: Sequence[Image]) -> Iterator[tuple[str, list[Image]]]:
    """By UID, patient and study. Slices whose UID is blank, or theirs alone, go by their folder."""
    loose, named_folders = [], set()
    for same_uid in grouped(images, lambda image: (image.traits.series, image.traits.patient)):
        uid = same_uid[0].traits.series
        is_slice = same_uid[0].traits.problem in ("", DAMAGED)
        if not uid or (is_slice and len(same_uid) < MIN_SLICES):
            loose += same_uid
            continue
        named_folders |= {image.folder for image in same_uid if not image.traits.problem}
        yield from ((uid, part) for part in _by_study(same_uid))
    by_folder = grouped(loose, lambda image: (image.folder, image.traits.patient))
    for pool in (part for same_folder in by_folder for part in _by_study(same_folder)):
        if len(pool) >= (MIN_NAMELESS_SLICES if pool[0].folder in named_folders else MIN_SLICES):
            yield _made_up_uid(pool), pool
        else:
            for part in grouped(pool, lambda image: image.traits.series):
                yield part[0].traits.series or _made_up_uid(part), part


def _by_study(images: list[Image]) -> list[list[Image]]:
    """Unless an anonymiser gave each slice a study of its own."""
    studies = grouped(images, lambda image: image.traits.study)
    return studies if len(studies) * MIN_SLICES <= len(images) else [images]


def _made_up_uid(images: Sequence[Image]) -> str:
    """The same in every run, and wherever the folder is moved."""
    described = sorted((image.instance, image.position, image.traits.patient) for image in images)
    return f"2.25.{int(hash_values(described)[:32], 16)}"


def _volumes_and_rest(name: str, series: list[Image]) -> list[Entry]:
    if damaged := [image for image in series if image.traits.problem == DAMAGED]:
        return [_dicom_entry(name, series).failed("damaged", DAMAGED, _path(damaged[0]))]
    series, copies = _without_copies(series)
    volumes, others = [], []
    for alike in grouped(series, lambda image: image.traits.problem):
        if problem := alike[0].traits.problem:
            others.append(_dicom_entry(name, alike).skipped("not_a_scan", problem))
            continue
        for part in (part for stack in _parallel(alike) for part in split_passes(stack)):
            if len(by_position(part)) >= MIN_SLICES:
                volumes.append(_dicom_entry(name, part))
    if not volumes:
        return others[:1] or [_dicom_entry(name, series).skipped("not_a_scan", TOO_FEW)]
    if len(volumes) > 1:
        volumes = [replace(entry, seriesuid=f"{name}_{number}") for number, entry in enumerate(volumes, start=1)]
    # A scout or a reference image among the slices needs no row of its own.
    others = [entry for entry in others if entry.reason != NOT_A_SLICE and len(entry.images) >= MIN_SLICES]
    reason = "is a copy of a series that is read from another folder"
    return [*volumes, *others, *(_dicom_entry(name, copy).skipped("copy", reason) for copy in copies)]


def _without_copies(images: list[Image]) -> tuple[list[Image], list[list[Image]]]:
    """Each image once, and the folders that hold nothing new."""
    first: dict[object, Image] = {}
    for image in images:
        first.setdefault(image._replace(folder="", name="") if image.instance else image, image)
    folders = {image.folder for image in first.values()}
    return list(first.values()), grouped((each for each in images if each.folder not in folders), lambda x: x.folder)


def _parallel(images: list[Image]) -> list[list[Image]]:
    """Stacks of one size and orientation, the largest first."""
    stacks: list[list[Image]] = []
    for alike in grouped(images, lambda image: (image.traits.shape, image.traits.steps)):
        traits = alike[0].traits
        for stack in stacks[-8:]:
            near = np.abs(np.subtract(stack[0].traits.steps, traits.steps)).max() < SAME_STEPS_MM
            if near and stack[0].traits.shape == traits.shape:
                stack += alike
                break
        else:
            stacks.append(alike)
    return sorted(stacks, key=len, reverse=True)


def _dicom_entry(name: str, images: Sequence[Image]) -> Entry:
    folder = Path(os.path.commonpath(list({image.folder for image in images})))
    return Entry(seriesuid=name, source=folder, location=folder, kind="dicom", images=tuple(images))


def _path(image: Image) -> Path:
    return Path(image.folder, image.name)


def _with_damage(entry: Entry, damage_in: dict[str, Image]) -> Entry:
    """A file too damaged to name its series may have been a slice of any in its folder."""
    folders = sorted({image.folder for image in entry.images} & damage_in.keys()) if entry.status == "read" else []
    if not folders:
        return entry
    damaged = damage_in[folders[0]]
    return replace(entry, images=(*entry.images, damaged)).failed("damaged", DAMAGED, _path(damaged))


def _without_reformats(entries: list[Entry]) -> list[Entry]:
    studies = grouped((entry for entry in entries if entry.status == "read"), _study)
    placements = {_study(study[0]): list(map(Placement.of, study)) for study in studies}
    return [skipped_if_reformat(entry, placements.get(_study(entry), ())) for entry in entries]


def skipped_if_reformat(entry: Entry, study: Sequence[Placement]) -> Entry:
    """A reformat shows the same nodules as the axial series that it was made from, only worse."""
    if entry.status != "read" or not any(map(Placement.of(entry).is_reformat_of, study)):
        return entry
    return entry.skipped("reformat", "is a reformat, and the axial series that it was made from is read instead")


def _study(entry: Entry) -> tuple[str, str]:
    image = entry.images[0]
    return image.traits.patient, image.traits.study or image.folder


def _with_errors(entries: list[Entry]) -> list[Entry]:
    """What is no scan is only skipped beside one. A study that has none is an error, told once."""
    scans = [entry for entry in entries if entry.cause != "not_a_scan"]
    studies, folders = set(map(_study, scans)), {(entry.location, _study(entry)[0]) for entry in scans}
    places = {location for location, _ in folders}
    patients = {patient for patient, _ in studies if patient}

    def is_barren(entry: Entry) -> bool:
        traits = entry.images[0].traits
        has_ct_elsewhere = not traits.is_ct and traits.patient in patients
        is_beside_scan = (entry.location, traits.patient) in folders if traits.patient else entry.location in places
        return _study(entry) not in studies and not is_beside_scan and not has_ct_elsewhere

    largest = {
        id(max(study, key=lambda each: len(each.images))) for study in grouped(filter(is_barren, entries), _study)
    }
    return [entry.failed(entry.cause, entry.reason) if id(entry) in largest else entry for entry in entries]
