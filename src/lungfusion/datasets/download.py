"""Fetch LUNA16 and LIDC-IDRI from their publishers. Every step can be interrupted and run again."""

import hashlib
import logging
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter, Retry

from lungfusion import __version__
from lungfusion.errors import InputError
from lungfusion.files import atomic
from lungfusion.parallel import progress

ZENODO_RECORDS = ("3723295", "4121926")
LUNA16_TABLES = ("annotations.csv", "candidates.csv", "candidates_V2.zip", "evaluationScript.zip")
CHUNK_BYTES = 1 << 20
ATTEMPTS = 5
BUSY_STATUSES = (429, 500, 502, 503, 504)


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    size: int | None = None
    md5: str | None = None


@dataclass(frozen=True)
class Plan:
    """What a download would fetch. Nothing large moves until `run`."""

    summary: str
    size: int
    licence: str
    run: Callable[[], None]


def plan_luna16(folder: Path, subsets: Collection[int]) -> Plan:
    api = os.environ.get("LUNGFUSION_ZENODO_URL", "https://zenodo.org/api/records")
    offered = {
        file["key"]: RemoteFile(file["key"], file["links"]["self"], file["size"], file["checksum"].removeprefix("md5:"))
        for record in ZENODO_RECORDS
        for file in _get(f"{api}/{record}").json()["files"]
    }
    wanted = [*LUNA16_TABLES, *(f"subset{subset}.zip" for subset in sorted(set(subsets)))]
    if missing := [name for name in wanted if name not in offered]:
        raise InputError(f"{api}: does not offer {missing[0]}; LUNA16's subsets are 0 to 9")

    def run() -> None:
        for name in wanted:
            _obtain(offered[name], folder)

    size = sum(offered[name].size or 0 for name in wanted)
    licence = "CC BY 4.0. Cite Setio et al., Medical Image Analysis 42, 2017, and LIDC-IDRI."
    return Plan(f"LUNA16 from Zenodo, {len(wanted)} files, which unpack to about twice their size", size, licence, run)


def plan_lidc(folder: Path, patients: int | None) -> Plan:
    try:
        from idc_index import IDCClient
    except ImportError as error:
        raise InputError(
            "LIDC-IDRI's scans come through idc-index; in the checkout, run: pip install '.[idc]'"
        ) from error
    logging.getLogger("idc_index").setLevel(logging.WARNING)
    client = IDCClient()
    series = client.index[(client.index.collection_id == "lidc_idri") & (client.index.Modality == "CT")]
    series = series[series.PatientID.isin(sorted(set(series.PatientID))[:patients])]
    xml = os.environ.get(
        "LUNGFUSION_LIDC_XML_URL", "https://www.cancerimagingarchive.net/wp-content/uploads/LIDC-XML-only.zip"
    )

    def incomplete() -> list[str]:
        return [
            row.SeriesInstanceUID
            for row in series.itertuples()
            if len(list(Path(folder, row.PatientID, row.SeriesInstanceUID).glob("*.dcm"))) != row.instanceCount
        ]

    def run() -> None:
        _obtain(RemoteFile("LIDC-XML-only.zip", xml), folder)
        if pending := incomplete():
            client.download_from_selection(
                str(folder), seriesInstanceUID=pending, dirTemplate="%PatientID/%SeriesInstanceUID", use_s5cmd_sync=True
            )
        if pending := incomplete():  # idc-index only logs a failed transfer
            raise InputError(
                f"{folder}: {len(pending)} of {len(series)} series are incomplete; run this again to resume"
            )

    summary = (
        f"LIDC-IDRI from the Imaging Data Commons, {len(series)} CT series of {series.PatientID.nunique()} patients"
    )
    licence = "CC BY 3.0 and TCIA's data usage policy. Cite Armato et al., Medical Physics 38, 2011."
    return Plan(summary, int(series.series_size_MB.sum() * 1e6), licence, run)


def _get(url: str, offset: int = 0) -> requests.Response:
    session = requests.Session()
    retry = Retry(ATTEMPTS, connect=1, backoff_factor=2, status_forcelist=BUSY_STATUSES, raise_on_status=False)
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    # Zenodo refuses clients that do not name themselves.
    headers = {"User-Agent": f"lungfusion/{__version__}", "Accept-Encoding": "identity"}
    headers |= {"Range": f"bytes={offset}-"} if offset else {}
    try:
        response = session.get(url, headers=headers, stream=True, timeout=60)
        if response.status_code != requests.codes.range_not_satisfiable:
            response.raise_for_status()
    except requests.RequestException as error:
        answer = error.response
        cause = type(error).__name__ if answer is None else f"HTTP {answer.status_code} {answer.reason}"
        raise InputError(f"{url}: cannot be fetched ({cause}); run this again to resume") from error
    return response


def _obtain(file: RemoteFile, folder: Path) -> None:
    """Fetch, verify and unpack. A marker takes the archive's place."""
    path, marker = folder / file.name, folder / f".{file.name}.done"
    if marker.exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        _fetch(file, path.with_name(f".{file.name}.part")).replace(path)
    elif not _intact(file, path):
        raise InputError(f"{path}: is not the published file; move it away and run this again")
    if path.suffix == ".zip":
        _unpack(path, folder)
        marker.touch()
        path.unlink()


def _fetch(file: RemoteFile, part: Path) -> Path:
    for _ in range(ATTEMPTS):
        response = _get(file.url, part.stat().st_size if part.exists() else 0)
        if response.status_code == requests.codes.range_not_satisfiable:
            break
        chunks = int(response.headers.get("Content-Length", 0)) // CHUNK_BYTES + 1
        try:
            with part.open("ab" if response.status_code == requests.codes.partial_content else "wb") as output:
                output.writelines(progress(response.iter_content(CHUNK_BYTES), f"{file.name}, MiB", chunks))
            break
        except requests.RequestException:
            continue
    else:
        raise InputError(f"{file.url}: the connection keeps breaking; run this again to resume")
    if not _intact(file, part):
        part.unlink()
        raise InputError(f"{file.url}: arrived damaged, and was deleted; run this again")
    return part


def _intact(file: RemoteFile, path: Path) -> bool:
    if file.md5 is None:  # none is published, but unpacking checks each member's CRC
        return zipfile.is_zipfile(path)
    with path.open("rb") as content:
        return hashlib.file_digest(content, "md5").hexdigest() == file.md5


def _unpack(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            for member in progress(members, f"unpacking {path.name}", len(members)):
                target = folder / member.filename
                if not target.resolve().is_relative_to(folder.resolve()):
                    raise zipfile.BadZipFile("an entry points outside the folder")
                with atomic(target) as partial, archive.open(member) as packed, partial.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
    except (zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        remedy = f"unpack it there with `7z x`, then create the empty file .{path.name}.done"
        raise InputError(f"{path}: will not open ({error}), and was kept; {remedy}") from error
