"""What the inference configs point at: MONAI transforms over the same functions that `predict` calls."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from monai.inferers import Inferer
from monai.transforms import Transform

from lungfusion.candidates.files import read_candidates
from lungfusion.detection.manifest import read_manifest
from lungfusion.detection.predict import joined, no_match, write_tables
from lungfusion.detection.scoring import ONE_LOOK, Looks
from lungfusion.errors import InputError
from lungfusion.findings.reading import conclude, search_scan
from lungfusion.scans.reader import open_scans, read_scan
from lungfusion.scans.sampler import read_views
from lungfusion.scans.views import Views

Item = dict[str, Any]
BATCH_SIZE = 32


def list_scans(path: str, candidates_file: str | None = None) -> list[Item]:
    """One item for each series at `path`; with a candidates file, for each that it names."""
    with open_scans(Path(path)) as readers:
        names = list(readers)
    if candidates_file:
        listed = set(read_candidates(Path(candidates_file)).seriesuid)
        if not (names := [name for name in names if name in listed]):
            raise InputError(no_match(candidates_file))
    return [{"path": path, "seriesuid": name} for name in names]


class LoadScand(Transform):
    def __call__(self, data: Item) -> Item:
        return data | {"scan": read_scan(data["path"], data["seriesuid"])}


class FindCandidatesd(Transform):
    def __init__(self, candidates_file: str | None = None) -> None:
        self._name = candidates_file
        self._supplied = read_candidates(Path(candidates_file)) if candidates_file else None

    def __call__(self, data: Item) -> Item:
        return data | {"search": search_scan(data["scan"], data["path"], self._supplied, self._name)}


@dataclass(eq=False)
class ReadViewsd(Transform):
    """`image` becomes the views of all the scan's candidates, in Hounsfield units."""

    views: Views
    device: torch.device

    def __call__(self, data: Item) -> Item:
        points = data["search"].points
        image = torch.empty(len(points), *self.views.offsets.shape[:-1], device=self.device)
        for start in range(0, len(points), BATCH_SIZE):
            rows = slice(start, start + BATCH_SIZE)
            image[rows] = read_views(data["scan"], points[rows], self.views, self.device)
        return data | {"image": image}


@dataclass(eq=False)
class InBatches(Inferer):
    """Every decision of the network, a few candidates at a time."""

    looks: Looks = ONE_LOOK

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        batches, columns = inputs.as_subclass(torch.Tensor).split(BATCH_SIZE), len(network.decision_names())
        return torch.cat([self.looks.decisions(batch, network.glance, network.decisions, columns) for batch in batches])


class Findingsd(Transform):
    """Calibrate `pred` with the bundle's operating point, merge the marks and measure the findings."""

    def __init__(self, bundle_root: str) -> None:
        self._manifest = read_manifest(Path(bundle_root))

    def __call__(self, data: Item) -> Item:
        return data | {"reading": conclude(data["search"], data["pred"].cpu().numpy(), self._manifest)}


@dataclass(eq=False)
class SaveTablesd(Transform):
    """Write `scores.csv` and `findings.csv` for all the scans so far."""

    output_dir: str
    _tables: list[tuple[pd.DataFrame, pd.DataFrame]] = field(default_factory=list)

    def __call__(self, data: Item) -> Item:
        reading = data["reading"]
        self._tables.append((reading.scores, reading.findings))
        supplied = "diameter_mm" not in reading.search.candidates
        write_tables(Path(self.output_dir), *joined(self._tables, in_file_order=supplied))
        return data
