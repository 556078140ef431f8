"""`models/manifest.json`: all that a detector needs to know of its package, without MONAI."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from lungfusion.detection.format_2 import FORMAT_2_FILES, manifest_from_format_2
from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.detection.scoring import Scoring
from lungfusion.errors import InputError
from lungfusion.files import hash_file, hash_values, read_versioned, write_json
from lungfusion.networks.classifier import Classifier
from lungfusion.networks.network import Network
from lungfusion.networks.weights import build_network, describe_network
from lungfusion.scans.views import Views

PACKAGE_FORMAT = 3
CandidateSource = Literal["finder", "listed"]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    name: str
    network: dict[str, Any]
    views: dict[str, Any]
    decisions: list[str]
    scoring: Scoring
    operating_point: OperatingPoint = field(default_factory=OperatingPoint)
    calibrated_on: CandidateSource | None = None
    """The candidates that the threshold holds for, if that was recorded."""
    outliner: str | None = None
    """The version of the lesion_seg package in the folder of that name. Without one, the shipped one outlines."""
    code: str | None = None
    """A hash of the detector's source when it was calibrated. It only makes other code another version."""
    public_patients: bool = False
    """Whether an export may say which patients the weights saw."""
    metrics: dict[str, Any] = field(default_factory=dict)
    probe: dict[str, list[float]] = field(default_factory=dict)
    """What each step answered to the probe when the detector was calibrated."""
    sha256: dict[str, str] = field(default_factory=dict)
    """Of each file beside the manifest."""
    format_version: int = PACKAGE_FORMAT
    registered_as: str | None = None
    """The version that an earlier format gave this package, and by which registries know it."""

    @classmethod
    def of(cls, name: str, network: Classifier, views: Views, scoring: Scoring) -> Self:
        """An uncalibrated detector's, which has no files yet, and calls no candidate a finding."""
        return cls(
            name=name,
            network=describe_network(network),
            views=views.describe(),
            decisions=network.decision_names(),
            operating_point=OperatingPoint(threshold=1.0),
            scoring=replace(scoring, prefilter=scoring.prefilter and network.has_prefilter()),
        )

    @property
    def version(self) -> str:
        """Names these weights, with this lineage and these settings, wherever they are copied."""
        # A setting that came later counts only where it is on, so that earlier packages keep their versions.
        scoring = {key: value for key, value in asdict(self.scoring).items() if value or key != "prefilter_flips"}
        settings = (self.views, scoring, asdict(self.operating_point), self.calibrated_on)
        content = hash_values(self.sha256, *settings, self.outliner, self.code)
        return self.registered_as or f"{self.name}-{content[:12]}"

    def path(self, package: Path, name: str) -> Path | None:
        """Where the package has this file of `models/`, if it has it."""
        name = FORMAT_2_FILES.get(name, name) if self.format_version == 2 else name
        return package / "models" / name if name in self.sha256 else None

    def with_files(self, package: Path) -> Self:
        """This manifest in the present format, for the files that are in the package's `models/` now."""
        files = sorted(path for path in (package / "models").iterdir() if path.name != "manifest.json")
        hashes = {path.name: hash_file(path) for path in files}
        return replace(self, sha256=hashes, format_version=PACKAGE_FORMAT, registered_as=None)

    def write(self, package: Path) -> None:
        content = asdict(self)
        del content["registered_as"]
        write_json(package / "models" / "manifest.json", content)


def read_manifest(package: Path) -> Manifest:
    """The manifest, once the files that it describes are known to be whole."""
    path = package / "models" / "manifest.json"
    remedy = "give the folder of a packaged model, such as outputs/msh_cnn/package"
    content = read_versioned(path, PACKAGE_FORMAT, remedy, oldest=2)
    try:
        content = manifest_from_format_2(content) if content["format_version"] == 2 else content
        content["operating_point"] = OperatingPoint(**content["operating_point"])
        content["scoring"] = Scoring(**content["scoring"])
        manifest = Manifest(**content)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: has a missing or unknown entry ({error}); restore it or package again") from error
    for name, digest in manifest.sha256.items():
        if not (held := path.with_name(Path(name).name)).is_file() or hash_file(held) != digest:
            raise InputError(f"{held}: is missing, or is not the file that was packaged; restore it or package again")
    return manifest


def packaged_network(package: str) -> Network:
    """The package's network, without its weights."""
    return build_network(read_manifest(Path(package)).network)
