"""What Prometheus scrapes. Every label is a fixed word or a model's version, never text from a scan."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

disable_created_metrics()
REGISTRY = CollectorRegistry()
ProcessCollector(namespace="lungfusion", registry=REGISTRY)
SECONDS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)


def _counter(name: str, text: str, *labels: str) -> Counter:
    return Counter(name, text, labels, namespace="lungfusion", registry=REGISTRY)


def _gauge(name: str, text: str, *labels: str) -> Gauge:
    return Gauge(name, text, labels, namespace="lungfusion", registry=REGISTRY)


def _histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
    return Histogram(name, text, labels, namespace="lungfusion", registry=REGISTRY, buckets=buckets)


REQUESTS = _counter("requests", "HTTP requests.", "route", "status")
REQUEST_SECONDS = _histogram("request_seconds", "From a request's first byte to its reply.", SECONDS, "route")
IMAGES = _counter("images", "C-STORE requests.", "result")
REJECTED_ASSOCIATIONS = _counter("rejected_associations", "DICOM callers that were turned away.")

SCANS = _counter("scans", "Scans that were answered.", "via", "status")
FAILURES = _counter("failures", "Scans that could not be read.", "cause")
CAUTIONS = _counter("cautions", "Scans that were read with a caution.")
REPEATS = _counter("repeats", "Series that came again with no new image, and were not answered again.")
STEP_SECONDS = _histogram("step_seconds", "Time in each step of a scan.", SECONDS, "step")
FINDINGS = _histogram("findings_per_scan", "Findings in each scan that was read.", (0, 1, 2, 3, 5, 10, 20, 50))

QUEUE = _gauge("queue_length", "Requests and series that wait for an answer, and results for the PACS.", "queue")
QUEUE_AGE = _gauge("queue_age_seconds", "How long the oldest series or result has waited.", "queue")
SPOOL_BYTES = _gauge("spool_bytes", "Images and results on disk.")
SPOOL_LIMIT = _gauge("spool_limit_bytes", "At this size new images are refused.")
DELIVERIES = _counter("deliveries", "Attempts to store a result in the PACS.", "result")

MODEL = _gauge("model_info", "1 for each model that is loaded.", "role", "model")
MODEL_STALE = _gauge("model_stale", "1 while an alias cannot be looked up, or its version cannot be loaded.", "role")
SHADOW_SCANS = _counter("shadow_scans", "Scans that the challenger also read.", "result")
SHADOW_FINDINGS = _counter("shadow_findings", "Lesions in those scans, by which model found them.", "found_by")

# A series that starts at 1 shows no increase, so its first event would raise no alert.
for _status in ("read", "skipped", "failed"):
    for _via in ("dicom", "scans", "invocations"):
        SCANS.labels(_via, _status)
for _counted, _words in [
    (IMAGES, ("stored", "refused", "ignored")),
    (DELIVERIES, ("stored", "refused", "unreachable")),
    (SHADOW_SCANS, ("agreed", "disagreed", "failed")),
    (SHADOW_FINDINGS, ("both", "champion", "challenger")),
]:
    for _word in _words:
        _counted.labels(_word)
for _cause in ("damaged", "refused", "decoder", "memory", "disk", "internal", "crash", "late", "report"):
    FAILURES.labels(_cause)
for _route in ("/scans", "/invocations"):
    for _code in ("200", "500", "503", "507"):
        REQUESTS.labels(_route, _code)
