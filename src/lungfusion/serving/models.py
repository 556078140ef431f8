"""The model that is served. On a registry's alias, it follows each promotion and rollback."""

import json
import os
import re
import shutil
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from lungfusion.detection.detector import Detector
from lungfusion.detection.loading import open_package
from lungfusion.errors import InputError
from lungfusion.files import hash_values, read_json
from lungfusion.locations import project_root
from lungfusion.monitoring.reference import keep_reference
from lungfusion.serving import metrics
from lungfusion.serving.log import log
from lungfusion.serving.settings import Settings
from lungfusion.serving.state import State

ALIAS = re.compile(r"models:/(?P<name>[^/]+)@(?P<alias>[^/@]+)")
POLLS_BETWEEN_LOADS = 12  # of a version that failed; its files may only have been out of reach


@dataclass(frozen=True)
class Loaded:
    detector: Detector
    registry_version: str | None
    since: str


class ServedModel:
    """A scan keeps the `loaded` that it started with, so a change of model fails none."""

    loaded: Loaded

    def __init__(self, source: str, role: str, state: State, settings: Settings) -> None:
        self.source, self.role, self.alias = source, role, ALIAS.fullmatch(source)
        self.problem = ""
        """Why the alias is not being followed."""
        self._state, self._poll_seconds, self._device = state, settings.poll_seconds, settings.device
        self._copy = state.folder / "models" / role
        self._failed: tuple[str | None, float] = (None, 0.0)
        metrics.MODEL_STALE.labels(role).set_function(lambda: bool(self.problem))
        try:
            self._load(self._look_up() if self.alias else None)
        except InputError as error:
            if not self._load_copy():
                raise
            self._keep_old(error)

    def follow(self) -> float:
        """Look at the alias once. Returns the seconds until the next look."""
        try:
            version = self._look_up()
            if version == self.loaded.registry_version:
                self.problem = ""
            elif version != self._failed[0] or time.monotonic() > self._failed[1]:
                self._failed = (version, time.monotonic() + POLLS_BETWEEN_LOADS * self._poll_seconds)
                self._load(version)
                self._failed, self.problem = (None, 0.0), ""
        except Exception as error:
            self._keep_old(error)
        return self._poll_seconds

    def _look_up(self) -> str:
        from lungfusion.tracking.registry import registry  # MLflow takes a second and 150 MB

        assert self.alias
        with registry(self.source) as client:
            return str(client.get_model_version_by_alias(self.alias["name"], self.alias["alias"]).version)

    def _load(self, version: str | None) -> None:
        source = f"models:/{self.alias['name']}/{version}" if self.alias else self.source
        with open_package(source) as package:
            detector = Detector.load(package, name=source, device=self._device)
            keep_reference(package, self._state.folder)
            if self.alias:
                self._save_copy(package, version)
        self._use(detector, version)

    def _use(self, detector: Detector, version: str | None) -> None:
        if hasattr(self, "loaded"):
            metrics.MODEL.remove(self.role, self.loaded.detector.version)
        self.loaded = Loaded(detector, version, datetime.now(UTC).isoformat(timespec="seconds"))
        metrics.MODEL.labels(self.role, detector.version).set(1)
        log.info("the %s is %s%s", self.role, detector.version, f", version {version}" if version else "")

    def _keep_old(self, error: Exception) -> None:
        if not self.problem:
            log.error("keeping %s as the %s: %s", self.loaded.detector.version, self.role, error)
        self.problem = "the alias cannot be looked up, or its version does not load; the log has the cause"

    def _origin(self) -> str:
        """Tells this alias from one of the same name in another registry. An address may hold a password."""
        address = os.environ.get("MLFLOW_REGISTRY_URI") or os.environ.get("MLFLOW_TRACKING_URI") or project_root()
        return self._state.hash(hash_values(self.source, address))

    def _save_copy(self, package: Path, version: str | None) -> None:
        """For a restart while the registry is away."""
        with self._state.partial() as partial:
            shutil.copytree(package, partial / "package")
            (partial / "origin.json").write_text(json.dumps({"origin": self._origin(), "version": version}))
            shutil.rmtree(self._copy, ignore_errors=True)
            partial.replace(self._copy)

    def _load_copy(self) -> bool:
        note = self._copy / "origin.json"
        if not note.is_file() or (saved := read_json(note))["origin"] != self._origin():
            return False
        self._use(Detector.load(self._copy / "package", name=self.source, device=self._device), saved["version"])
        return True
