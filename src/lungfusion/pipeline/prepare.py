"""The prepare stage."""

from pathlib import Path

from lungfusion.datasets.prepare import prepare as prepare_store
from lungfusion.datasets.settings import Source
from lungfusion.pipeline.layout import STORE, read_settings
from lungfusion.pipeline.links import refuse_linked_folders


def prepare(data: Path, workers: int | None, ray_address: str | None) -> None:
    refuse_linked_folders(data)
    sources = [Source(**source) for source in read_settings("prepare")["sources"]]
    prepare_store(data, sources, STORE, workers=workers, ray_address=ray_address)
