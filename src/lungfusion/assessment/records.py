"""What a site's scans looked like to a model, as the records that `lungfusion drift` compares."""

from lungfusion.detection.manifest import Manifest
from lungfusion.evaluation.scored import Scored
from lungfusion.findings.record import Record


def scan_records(scored: Scored, manifest: Manifest) -> list[Record]:
    """As `predict` would write them, without their names. `scored` must be calibrated."""
    by_scan = scored.marks.groupby("volume")
    findings, top = by_scan.is_finding.sum(), by_scan.probability.max().to_dict()
    return [
        Record(
            seriesuid="",
            source="",
            status="read",
            findings=int(findings.get(volume, 0)),
            model=manifest.version,
            threshold=manifest.operating_point.threshold,
            top_probability=top.get(volume),
            **description,
        )
        for volume, description in scored.descriptions.items()
    ]
