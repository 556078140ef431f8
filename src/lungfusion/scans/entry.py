"""One thing among a user's inputs: a scan to read, an archive to open, or something that gives no scan."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from lungfusion.scans.image import Image

Status = Literal["read", "skipped", "failed"]


@dataclass(frozen=True, kw_only=True)
class Entry:
    seriesuid: str
    source: Path
    """Its file or folder as the user knows it. That may lie inside an archive."""
    location: Path
    """Where that is on disk."""
    kind: Literal["dicom", "volume", "archive", "other"]
    status: Status = "read"
    """Before anything is decoded, "read" says that it will be tried."""
    reason: str = ""
    """The cause and the remedy. It names no file of the scan's."""
    cause: str = ""
    """One fixed word for the reason."""
    culprit: Path | None = None
    """The one file that is at fault, as the user knows it."""
    images: tuple[Image, ...] = ()
    own_name: str = ""
    """The name that its files give it, if `seriesuid` had to say more."""

    @property
    def files(self) -> list[Path]:
        if self.kind != "dicom":
            return [self.location] if self.kind != "other" else []
        return [Path(*parts) for parts in dict.fromkeys((image.folder, image.name) for image in self.images)]

    @property
    def message(self) -> str:
        return f"{self.culprit or self.source}: {self.reason}"

    def failed(self, cause: str, reason: str, file: Path | None = None) -> Self:
        culprit = self.source / file.relative_to(self.location) if file else None
        return replace(self, status="failed", cause=cause, reason=reason, culprit=culprit)

    def skipped(self, cause: str, reason: str) -> Self:
        return replace(self, status="skipped", cause=cause, reason=reason)

    def renamed(self, name: str) -> Self:
        return replace(self, seriesuid=name, own_name=self.own_name or self.seriesuid)
