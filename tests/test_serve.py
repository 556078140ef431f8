"""The server, as its HTTP clients, a scanner and a PACS meet it."""

import base64
import hmac
import io
import json
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pydicom
import pytest
import requests
from dicom_files import PATIENT, write, zipped
from processes import wait_until
from pydicom import uid
from served import ALL, NAME, TOKEN, Pacs, Server, changed, new_series

import lungfusion
from lungfusion.detection.manifest import read_manifest
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import XYZ


@pytest.fixture(scope="module")
def pacs():
    with Pacs().running() as pacs:
        yield pacs


@pytest.fixture(scope="module")
def server(pacs, tmp_path_factory):
    callers = ("--allow", "SCANNER@127.0.0.0/8", "--allow", "ELSEWHERE@127.0.0.2")
    with Server(tmp_path_factory.mktemp("server")).running("--send-to", pacs.address, *callers) as server:
        yield server
        told = server.log + server.ask("/metrics").text + json.dumps(server.audit())
        assert not [secret for secret in (PATIENT, NAME, TOKEN, uid.PYDICOM_ROOT_UID) if secret in told]


@pytest.fixture(scope="module")
def chest(server, phantom, tmp_path_factory):
    path = tmp_path_factory.mktemp("chest") / f"{PATIENT}.nii.gz"
    write_volume_file(path, phantom[0])
    return path, lungfusion.predict(path, model=server.model).findings


def fits_the_schema(server, reply):
    document = server.ask("/openapi.json").json()
    described = document["paths"]["/scans"]["post"]["responses"][str(reply.status_code)]
    jsonschema.validate(reply.json(), document | described["content"]["application/json"]["schema"])


def test_a_file_gets_its_record_and_the_findings_of_predict(server, chest):
    path, expected = chest
    by_form = server.ask("/scans", "POST", files={"file": (path.name, path.read_bytes())})
    for reply, name in [(server.post(path), "scan"), (by_form, PATIENT)]:
        fits_the_schema(server, reply)
        (record,) = reply.json()["scans"]
        assert (record["seriesuid"], record["status"], record["findings"]) == (name, "read", len(expected))
        assert record["model"] == server.ask("/model").json()["model"] == read_manifest(server.model).version
        findings = pd.DataFrame(reply.json()["findings"])
        pd.testing.assert_frame_equal(findings, expected.assign(seriesuid=name), check_dtype=False, atol=2e-3)
        assert reply.json()["reports"] == {}
    assert not list((server.state / "partial").iterdir())


def test_a_scan_without_findings_gets_its_record_and_reports(server, phantom):
    k, j, i = np.ogrid[-1:1:48j, -1:1:96j, -1:1:128j]
    lungs = ((abs(i) - 0.45) / 0.35) ** 2 + (j / 0.6) ** 2 + (k / 0.85) ** 2 < 1
    hu = np.where(lungs, -850, np.where(i**2 + j**2 < 0.9, 40, -1000)).astype(np.int16)
    images = new_series(replace(phantom[0], hu=hu, affine=np.diag([1.5, 1.5, 2.5, 1])))
    reply = server.post(zipped(write(images, Path("clear"))), reports=True)
    fits_the_schema(server, reply)
    (record,), series = reply.json()["scans"], images[0].SeriesInstanceUID
    assert (record["seriesuid"], record["findings"], reply.json()["findings"]) == (series, 0, [])
    files = {name: base64.b64decode(content) for name, content in reply.json()["reports"][series].items()}
    assert set(files) == {"report.html", "outlines.nii.gz", "findings.dcm"} and b"No findings" in files["report.html"]
    assert pydicom.dcmread(io.BytesIO(files["findings.dcm"])).StudyInstanceUID == images[0].StudyInstanceUID


def test_bad_requests_get_their_cause_and_quote_nothing(server, chest):
    Path("cut.gz").write_bytes(chest[0].read_bytes()[:100_000])
    Path("text").write_text(PATIENT)
    failures = server.metric("failures_total")
    for reply, status, cause in [
        (server.post(Path("cut.gz"), filename=chest[0].name), 400, "truncated"),
        (server.post(Path("text")), 400, "is not a zip"),
        (server.post(Path("text"), filename=f"{PATIENT}.exe"), 400, "must end in"),
        (server.post(Path("text"), reports=PATIENT), 400, "true or false"),
        (server.ask("/scans", "POST"), 400, "is not a zip"),
        (server.ask("/scans", "POST", files={"a": b"1", "b": b"2"}), 400, "one file"),
        (server.ask(f"/{PATIENT}"), 404, "/openapi.json"),
    ]:
        assert (reply.status_code, PATIENT in reply.text) == (status, False) and cause in reply.json()["message"]
    assert server.metric("failures_total") == failures + 1
    assert server.metric("requests_total", route="/scans", status="400") == 6


def test_only_the_probes_answer_without_the_token(server):
    for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": TOKEN}):
        for path in ("/scans", "/invocations", "/model", "/metrics", "/openapi.json"):
            assert requests.post(server.url + path, headers=headers).status_code == 401
    assert all(requests.get(server.url + path).ok for path in ("/health", "/ping", "/ready"))


def test_stalled_uploads_hold_up_nobody(server, chest):
    head = f"POST /scans HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 9999\r\n\r\nPK"
    stalled = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(6)]
    for connection in stalled:
        connection.sendall(head.encode())
    wait_until(lambda: len(list((server.state / "partial").iterdir())) == 6)
    assert server.post(chest[0]).ok
    for connection in stalled:
        with connection, pytest.raises(BlockingIOError):  # none has had to time out
            connection.recv(1, socket.MSG_DONTWAIT)
    wait_until(lambda: not list((server.state / "partial").iterdir()))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--host", "0.0.0.0"], "set a token"),
        (["--host", ""], "set a token"),
        (["--dicom-port", "11112", "--dicom-host", "0.0.0.0"], "--allow"),
        (["--token-file", "short"], "16 or more"),
        (["--allow", "PACS@nowhere"], "is not a caller"),
        (["--ae-title", "A" * 17], "is not an AE title"),
        (["--send-to", "127.0.0.1:104"], "AET@HOST:PORT"),
        (["--results", "pdf"], "seg,sr,picture"),
        (["--tls-cert", "short"], "PEM"),
    ],
)
def test_it_does_not_start_unguarded_or_misconfigured(options, cause, cli):
    Path("short").write_text("secret\n")
    # Without a model it would not listen, even if this check failed.
    assert cause in cli("serve", "--model", "absent", "--state", "state", *options).error()
    assert not Path("state").exists()


def test_a_state_folder_has_one_server(server, cli):
    assert "another server" in cli("serve", "--model", "absent", "--state", server.state).error()


def test_only_listed_callers_may_send(server, phantom):
    images, stored = new_series(phantom[0])[:1], server.metric("images_total")
    for titles in ({"caller": "STRANGER"}, {"caller": "ELSEWHERE"}, {"called": "OTHER"}):
        assert server.send(images, **titles) is None
    wait_until(lambda: server.metric("rejected_associations_total") == 3)
    assert server.metric("images_total") == stored


def test_a_series_is_answered_once_and_can_be_looked_up(server, pacs, phantom, chest, cli):
    images, expected = new_series(phantom[0]), chest[1]
    for part in (images[::3], images[1::3], images[2::3]):
        assert set(server.send(part)) == {0}
    server.wait_until_idle()
    assert pacs.modalities(images) == ALL
    segmentation, report, picture = pacs.results(images)
    assert {each.PatientID for each in (segmentation, report, picture)} == {PATIENT}
    assert len(segmentation.SegmentSequence) == len(expected)
    assert segmentation.ReferencedSeriesSequence[0].SeriesInstanceUID == images[0].SeriesInstanceUID
    assert picture.SOPClassUID == uid.SecondaryCaptureImageStorage and picture.pixel_array.shape[2] == 3

    first = images[0]
    for identifier in (first.StudyInstanceUID, first.SeriesInstanceUID, first.AccessionNumber):
        line = json.loads(cli("audit", server.state, identifier).out)
    key = (server.state / "key").read_bytes().strip()
    assert line["study"] == hmac.new(key, first.StudyInstanceUID.encode(), "sha256").hexdigest()[:32]
    assert (line["status"], line["images"], line["model"]) == ("read", len(images), read_manifest(server.model).version)
    np.testing.assert_allclose([each["probability"] for each in line["lesions"]], expected.probability, atol=2e-3)
    assert "no line" in cli("audit", server.state, "1.2.3").error()

    lines = len(server.audit())
    assert set(server.send([*images, segmentation, report, picture])) == {0}  # as a PACS that forwards everything
    server.wait_until_idle()
    assert (pacs.modalities(images), len(server.audit()), server.metric("repeats_total")) == (ALL, lines, 1)
    wait_until(lambda: not server.spooled())
    for path in filter(Path.is_file, server.state.rglob("*")):
        assert PATIENT.encode() not in path.read_bytes() and first.StudyInstanceUID.encode() not in path.read_bytes()


@pytest.mark.slow
def test_a_series_is_read_again_when_more_of_it_comes(server, pacs, phantom, chest):
    images = new_series(phantom[0])
    for part in (images[: len(images) // 2], images[len(images) // 2 :]):
        server.send(part)
        server.wait_until_idle()
    half, whole = server.audit()[-2:]
    assert half["series"] == whole["series"] and "part of the chest" in half["cautions"]
    assert (whole["images"], whole["cautions"], whole["findings"]) == (len(images), "", len(chest[1]))
    assert pacs.modalities(images)[-3:] == ALL and pacs.modalities(images).count("SR") == 2


def test_a_series_that_cannot_be_read_is_seen_to_fail_until_it_is_mended(server, pacs, phantom):
    images, failures = new_series(phantom[0]), server.metric("failures_total", cause="damaged")
    server.send([*changed(images[:1], PixelData=b"\0\0"), *images[1:]])
    server.wait_until_idle()
    (picture,) = pacs.results(images)
    assert "NOT READ" in picture.SeriesDescription and server.metric("failures_total", cause="damaged") == failures + 1
    assert server.audit()[-1]["status"] == "failed" and f"{server.audit()[-1]['series']} failed" in server.log
    server.send(images[:1])
    server.wait_until_idle()
    assert pacs.modalities(images) == ["OT", *ALL]


def test_what_is_no_scan_is_skipped_without_an_answer(server, pacs, phantom):
    scout = changed(new_series(phantom[0])[:2], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    other = changed(new_series(phantom[0], scout)[:5], Modality="MR", SOPClassUID=uid.MRImageStorage)
    assert set(server.send(scout + other)) == {0}
    server.wait_until_idle()
    assert [line["status"] for line in server.audit()[-2:]] == ["skipped"] * 2 and not pacs.results(scout)


@pytest.mark.slow
def test_a_tar_file_is_known_by_its_first_bytes(server, phantom, chest):
    archive = shutil.make_archive("series", "gztar", write(new_series(phantom[0]), Path("series")))
    findings = pd.DataFrame(server.post(Path(archive)).json()["findings"])
    np.testing.assert_allclose(findings[XYZ], chest[1][XYZ], atol=2e-3)
