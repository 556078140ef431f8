"""The split stage."""

import json
import sys
from typing import Any

from lungfusion.datasets.splitting import SplitSettings, make_split
from lungfusion.datasets.store import open_store
from lungfusion.files import read_json, write_json
from lungfusion.pipeline.layout import SPLIT, STORE, read_settings
from lungfusion.tracking.lineage import dvc_outputs


def split() -> None:
    write_json(SPLIT, make_split(open_store(STORE), SplitSettings(**read_settings("split")), _earlier_split()))


def _earlier_split() -> dict[str, Any] | None:
    """DVC leaves it in place. If it has been deleted or not pulled, it is in the cache or the remote."""
    if SPLIT.is_file():
        return read_json(SPLIT)
    if not dvc_outputs(SPLIT):
        return None
    import dvc.api
    from dvc.exceptions import DvcException

    try:
        return json.loads(dvc.api.read(str(SPLIT)))
    except DvcException, OSError:
        print(f"note: the earlier {SPLIT} is in no cache or remote, so all patients are split anew", file=sys.stderr)
        return None
