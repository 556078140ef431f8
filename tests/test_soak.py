"""Eight senders, three kills, a PACS outage and a promotion: each series is answered exactly once.

`pytest -s` prints the time and the memory. docs/serve.md has the command for 200 series.
"""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import mlflow
import psutil
import pydicom
import pytest
from dicom_files import write
from peers import SENDERS, send_until_acknowledged
from processes import run, use_of, wait_until
from pydicom.uid import generate_uid
from served import Pacs, Server, new_series, package_with

import lungfusion

pytestmark = pytest.mark.slow
SERIES = int(os.environ.get("LUNGFUSION_SOAK_SERIES", 16))
SOURCE = os.environ.get("LUNGFUSION_SOAK_SCAN")  # a folder of DICOM for the shipped model; else both are made small


def write_copies(images):
    folders = []
    for _ in range(SERIES):
        study, series = generate_uid(), generate_uid()
        for image in images:
            image.StudyInstanceUID, image.SeriesInstanceUID, image.SOPInstanceUID = study, series, generate_uid()
        folders.append(write(images, Path("scans", series)))
    return folders


def test_each_series_is_answered_exactly_once(tmp_path, phantom):
    small = replace(phantom[0], hu=phantom[0].hu[::3, ::2, ::2], affine=phantom[0].affine * [2, 2, 3, 1])
    images = [pydicom.dcmread(path) for path in Path(SOURCE).rglob("*.dcm")] if SOURCE else new_series(small)
    folders, database = write_copies(images), f"sqlite:///{tmp_path}/registry.db"
    candidates = lungfusion.load_model().manifest.scoring.candidates_per_scan if SOURCE else 1
    # The small scan's one candidate is a finding, whatever its score.
    models = [
        package_with(Path(f"model{n}"), lambda old, n=n: (old if SOURCE else 0) + n * 1e-9, candidates) for n in (1, 2)
    ]
    run("lungfusion", "register", *(folder for folder, _ in models), "--name", "soak", MLFLOW_TRACKING_URI=database)
    registry = mlflow.MlflowClient(database, database)
    registry.set_registered_model_alias("soak", "champion", "1")
    server, pacs, peak, cpu = Server(tmp_path), Pacs(), 0, {}

    def start():
        options = ("--model", "models:/soak@champion", "--send-to", pacs.address, "--quiet-seconds", 3)
        serving.enter_context(server.running(*options, MLFLOW_TRACKING_URI=database))

    def until(condition):
        def watched():
            nonlocal peak
            memory, cpu[server.process.pid] = use_of(psutil.Process(server.process.pid))
            peak = max(peak, memory)
            return condition()

        wait_until(watched, 60 * SERIES, pause=1)

    def send(some):
        return [senders.submit(send_until_acknowledged, folder, server.dicom_port) for folder in some]

    def answered(share):
        until(lambda: len(server.audit()) >= share * SERIES)

    def kill():
        until(lambda: True)
        serving.close()
        start()

    with ExitStack() as storing, ExitStack() as serving, ThreadPoolExecutor(SENDERS) as senders:
        storing.enter_context(pacs.running())
        started = time.monotonic()
        start()
        sent = send(folders[: -SERIES // 4])
        until(lambda: sum(each.done() for each in sent) >= SERIES // 8)
        kill()  # while images come in
        answered(0.25)
        storing.close()
        answered(0.4)
        kill()  # with results in the outbox
        registry.set_registered_model_alias("soak", "champion", "2")
        until(lambda: server.ask("/model").json()["registry_version"] == "2")
        sent += send(folders[-SERIES // 4 :])  # held back, so that the new model is sure to get some
        answered(0.6)
        storing.enter_context(pacs.running())
        before = len(pacs.stored)
        wait_until(lambda: len(pacs.stored) > before + 1, pause=0.01)
        kill()  # while results go out
        until(lambda: len({each.SOPInstanceUID for each in pacs.stored}) >= 3 * SERIES)
        seconds = time.monotonic() - started
        assert [each.result() for each in sent] == [None] * SERIES
        server.wait_until_idle()
        wait_until(lambda: not server.spooled())

    lines = server.audit()
    assert len(lines) == len({line["series"] for line in lines}) == SERIES
    assert {(line["status"], line["images"]) for line in lines} == {("read", len(images))}
    assert {line["model"] for line in lines} == {name for _, name in models}
    results = {each.SOPInstanceUID: (each.StudyInstanceUID, each.Modality) for each in pacs.stored}
    assert Counter(Counter(results.values()).values()) == {1: 3 * SERIES}
    # An object whose acknowledgement a kill or the outage cut off goes again, under the same UID.
    assert len(pacs.stored) - len(results) <= 4
    assert peak < 2.5e9
    print(f"\nserve: {seconds:.0f} s, {sum(cpu.values()):.0f} CPU s, {peak / 1e9:.2f} GB", end=", ")
    print(f"{len(pacs.stored) - len(results)} objects sent twice", flush=True)
