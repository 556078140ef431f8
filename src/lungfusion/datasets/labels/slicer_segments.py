"""3D Slicer's `.seg.nrrd`, whose overlapping segments lie in layers. slicerio reads it."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
import slicerio

from lungfusion.datasets.labels.drawing import Structure, Summary, refusing_damage
from lungfusion.datasets.labels.label_images import masks_by_value, placed
from lungfusion.datasets.labels.roles import Roles, Title
from lungfusion.errors import InputError
from lungfusion.scans.scan import Scan, Volume
from lungfusion.scans.validation import check_geometry, check_size
from lungfusion.scans.volume_files import data_files

KIND = "a segmentation of 3D Slicer"


def summarise(path: Path) -> Summary:
    with refusing_damage(path, KIND):
        return Summary([_title(each) for each in slicerio.read_segmentation(str(path), skip_voxels=True)["segments"]])


def read(path: Path, scan: Scan, roles: Roles) -> list[Structure]:
    with refusing_damage(path, KIND):
        data_files(path)  # refuses data outside its folder
        header = nrrd.read_header(str(path))
        *layers, columns, rows, slices = header["sizes"].tolist()
        check_size((columns, rows, slices * max([1, *layers])), str(path))
        content = slicerio.read_segmentation(str(path))
        voxels = content["voxels"].reshape(-1, columns, rows, slices)
        if not voxels.any():
            return []
        if "space directions" not in header:
            raise InputError(f"{path}: its header gives no spacing; save it again from 3D Slicer")
        check_geometry(content["ijkToLPS"], np.array([columns, rows, slices]), str(path))
        titles: dict[int, dict[int, tuple[int, Title]]] = defaultdict(dict)
        for number, segment in enumerate(content["segments"]):
            # Before Slicer 4.11 each segment had a layer to itself, and said nothing of it.
            titles[segment.get("layer", number if layers else 0)][segment.get("labelValue", 1)] = (
                number + 1,
                _title(segment),
            )
        structures = []
        for layer, values in enumerate(voxels):
            labels = placed(Volume(values.T, content["ijkToLPS"]).upright(), scan, path)
            for value, mask in masks_by_value(labels, path).items():
                number, title = titles[layer].get(value, (value, Title(str(value))))
                if (role := roles.of(title, path)).use != "ignore":
                    structures.append(Structure(role, number, mask))
        return structures


def _title(segment: dict[str, Any]) -> Title:
    meaning, kind = (segment.get("terminology", {}).get(part, [""])[-1] for part in ("type", "category"))
    return Title(segment.get("name", ""), meaning, kind)
