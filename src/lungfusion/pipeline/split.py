"""The split stage."""

from lungfusion.datasets.splitting import SplitSettings, make_split
from lungfusion.datasets.store import open_store
from lungfusion.files import write_json
from lungfusion.pipeline.layout import SPLIT, STORE, read_settings


def split() -> None:
    write_json(SPLIT, make_split(open_store(STORE), SplitSettings(**read_settings("split"))))
