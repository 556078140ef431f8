"""A running `lungfusion serve`, a sender of images, and a PACS that remembers every object that it is sent."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path

import requests
from dicom_files import slices_of
from processes import background, free_port, wait_until
from prometheus_client.parser import text_string_to_metric_families
from pydicom import uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, _config, evt

from lungfusion.detection.manifest import read_manifest
from lungfusion.locations import shipped_root

TOKEN = "a-token-for-the-tests"
NAME = "Secret^Person"
FEW_CANDIDATES = 16
ALL = ["SEG", "SR", "OT"]  # the modalities of a whole answer
_config.LOG_HANDLER_LEVEL = "none"


@dataclass
class Server:
    """It can be started again, with the same ports and state."""

    folder: Path
    port: int = field(default_factory=free_port)
    dicom_port: int = field(default_factory=free_port)
    certificate: Path | None = None
    process: subprocess.Popen | None = None

    @property
    def state(self):
        return self.folder / "state"

    @property
    def model(self):
        """Unless it is started with another."""
        return self.folder / "model"

    @property
    def log(self):
        return (self.folder / "serve.log").read_text()

    @property
    def url(self):
        return f"{'https' if self.certificate else 'http'}://127.0.0.1:{self.port}"

    @contextmanager
    def running(self, *options, **environment):
        """It is killed when the block ends."""
        command = ("lungfusion", "serve", "--state", self.state, "--port", self.port, "--dicom-port", self.dicom_port)
        command += ("--model", package_with(self.model)[0], "--quiet-seconds", 1, "--keep-seconds", 0, *options)
        with (
            (self.folder / "serve.log").open("a") as log,
            background(*command, output=log, LUNGFUSION_TOKEN=TOKEN, **environment) as self.process,
        ):
            wait_until(self._listens)
            yield self

    def _listens(self):
        assert self.process.poll() is None, self.log
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))

    def ask(self, path, method="GET", **content):
        headers, verify = {"Authorization": f"Bearer {TOKEN}"}, str(self.certificate) if self.certificate else True
        return requests.request(method, self.url + path, headers=headers, verify=verify, timeout=300, **content)

    def post(self, file, **params):
        with file.open("rb") as content:
            return self.ask("/scans", "POST", data=content, params=params)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.ask("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"lungfusion_{name}"]
        assert samples, name
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def audit(self):
        text = "".join(path.read_text() for path in sorted(self.state.glob("*.jsonl")))
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def spooled(self):
        return list(self.state.glob("spool/*/*/*.dcm"))

    def wait_until_idle(self):
        """Every series has its answer, and the PACS has every result."""
        wait_until(lambda: not self.metric("queue_length", queue="spool"), pause=0.2)
        wait_until(lambda: not self.metric("queue_length", queue="outbox"), pause=0.2)

    def send(self, images, caller="SCANNER", called="LUNGFUSION", **options):
        """In one association. Returns the status of each image, or None if there was no association."""
        entity = AE(caller)
        for kind in {(image.SOPClassUID, image.file_meta.TransferSyntaxUID) for image in images}:
            entity.add_requested_context(*kind)
        handlers = [(evt.EVT_CONN_OPEN, _without_delay)]
        association = entity.associate("127.0.0.1", self.dicom_port, ae_title=called, evt_handlers=handlers, **options)
        if not association.is_established:
            return None
        statuses = [association.send_c_store(image).get("Status") for image in images]
        association.release()
        return statuses


def _without_delay(event):
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


@dataclass
class Pacs:
    port: int = field(default_factory=free_port)
    stored: list = field(default_factory=list)
    refused_modality: str = ""

    @property
    def address(self):
        return f"PACS@127.0.0.1:{self.port}"

    @contextmanager
    def running(self, tls=None):
        entity = AE("PACS")
        for context in AllStoragePresentationContexts:
            entity.add_supported_context(context.abstract_syntax, ALL_TRANSFER_SYNTAXES)
        handlers = [(evt.EVT_C_STORE, self._store), (evt.EVT_CONN_OPEN, _without_delay)]
        entity.start_server(("127.0.0.1", self.port), False, tls, handlers)
        try:
            yield self
        finally:
            entity.shutdown()

    def _store(self, event):
        result = event.dataset
        if result.Modality == self.refused_modality:
            return 0xA700
        result.file_meta = event.file_meta
        self.stored.append(result)
        return 0

    def results(self, images):
        return [each for each in self.stored if each.StudyInstanceUID == images[0].StudyInstanceUID]

    def modalities(self, images):
        return [each.Modality for each in self.results(images)]


def new_series(scan, beside=None):
    """In a study of its own, or in that of the images `beside`."""
    slices, study = slices_of(scan, uid.generate_uid()[:58]), uid.generate_uid()
    for each in slices:
        each.StudyInstanceUID = beside[0].StudyInstanceUID if beside else study
        each.PatientName, each.AccessionNumber = NAME, f"A{each.StudyInstanceUID[-12:]}"
        each.FrameOfReferenceUID = f"{each.StudyInstanceUID[:58]}.1"
    return slices


def changed(images, **fields):
    images = deepcopy(images)
    for image in images:
        image.update(fields)
    return images


def package_with(folder, change=lambda threshold: threshold, candidates=FEW_CANDIDATES):
    """The shipped detector, made quick, with its threshold put through `change`."""
    shutil.copytree(shipped_root() / "bundles/msh_cnn", folder, dirs_exist_ok=True)
    manifest = read_manifest(folder)
    point = replace(manifest.operating_point, threshold=change(manifest.operating_point.threshold))
    scoring = replace(manifest.scoring, candidates_per_scan=candidates)
    replace(manifest, operating_point=point, scoring=scoring).write(folder)
    return folder, read_manifest(folder).version
