"""`models/manifest.json`: all that scoring needs to know of a package, without MONAI."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.detection.scoring import ONE_LOOK, Looks
from lungfusion.errors import InputError
from lungfusion.files import hash_file, hash_values, read_versioned, write_json
from lungfusion.scans.views import NestedCubes, OrthogonalSlices, Views

PACKAGE_FORMAT = 2  # format 1 has no `looks`
VIEW_KINDS = {kind.__name__: kind for kind in (NestedCubes, OrthogonalSlices)}


@dataclass(frozen=True)
class Manifest:
    name: str
    network: dict[str, Any]
    views: dict[str, Any]
    decisions: list[str]
    operating_point: OperatingPoint
    metrics: dict[str, Any]
    sha256: dict[str, str]
    looks: Looks = ONE_LOOK
    format_version: int = PACKAGE_FORMAT

    @property
    def version(self) -> str:
        """Names these weights, with this lineage, operating point and looks, wherever they are copied."""
        looks = [asdict(self.looks)] if self.format_version > 1 else []
        return f"{self.name}-{hash_values(self.sha256, asdict(self.operating_point), *looks)[:12]}"

    def build_views(self) -> Views:
        settings = dict(self.views)
        return VIEW_KINDS[settings.pop("kind")](**settings)

    def write(self, package: Path) -> None:
        write_json(package / "models" / "manifest.json", asdict(self))


def packaged_files(looks: Looks) -> list[str]:
    return ["model.pt", "model.onnx", "lineage.json", *(["glance.onnx"] if looks.glance else [])]


def read_manifest(package: Path) -> Manifest:
    """The manifest, once the files that it describes are known to be whole."""
    remedy = "give the folder of a packaged model, such as outputs/msh_cnn/package"
    content = read_versioned(package / "models" / "manifest.json", PACKAGE_FORMAT, remedy)
    content["operating_point"] = OperatingPoint(**content["operating_point"])
    content["looks"] = Looks(**content.get("looks", {}))
    manifest = Manifest(**content)
    for name in packaged_files(manifest.looks):
        path = package / "models" / name
        if not path.is_file() or hash_file(path) != manifest.sha256[name]:
            raise InputError(f"{path}: is missing, or is not the file that was packaged; restore it or package again")
    return manifest
