"""The server through kills, outages, a full spool, promotions and TLS."""

import shutil
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import mlflow
import pandas as pd
import pytest
import requests
from dicom_files import write, zipped
from processes import invoke_record, mlflow_server, run, wait_until
from served import ALL, Pacs, Server, new_series, package_with

from lungfusion.scans.volume_files import write_volume_file
from lungfusion.serving.series import MAX_CRASHES

pytestmark = pytest.mark.slow


def test_kills_and_an_absent_pacs_lose_nothing_and_double_nothing(tmp_path, phantom):
    server, pacs = Server(tmp_path), Pacs(refused_modality="SEG")
    images, fatal = new_series(phantom[0]), new_series(phantom[0])
    with server.running("--send-to", pacs.address, "--quiet-seconds", 600):
        assert set(server.send(fatal)) == {0}
        (folder,) = (server.state / "spool").iterdir()
        assert set(server.send(images)) == {0}
    (folder / "crashes").write_bytes(b"x" * MAX_CRASHES)  # as so many deaths in the middle of it would leave
    with server.running("--send-to", pacs.address):
        wait_until(lambda: server.metric("deliveries_total", result="unreachable") and len(server.audit()) == 2)
    with server.running("--send-to", pacs.address), pacs.running():
        wait_until(lambda: pacs.modalities(images) == ["SR", "OT"] and pacs.results(fatal))
        assert server.metric("queue_age_seconds", queue="outbox") > 0
        pacs.refused_modality = ""
        server.wait_until_idle()
        assert pacs.modalities(images) == ["SR", "OT", "SEG"] and pacs.modalities(fatal) == ["OT"]
        assert {line["status"]: line["cause"] for line in server.audit()} == {"failed": "crash", "read": ""}

        server.send(fatal)  # once the cause is mended
        server.wait_until_idle()
        assert pacs.modalities(fatal) == ["OT", *ALL]
        wait_until(lambda: not server.spooled())
        server.process.terminate()
        assert server.process.wait() == 0 and len(server.audit()) == 3


def test_images_that_come_after_their_series_was_deleted_are_seen_to_fail(tmp_path, phantom):
    images = new_series(phantom[0])
    with Pacs().running() as pacs, Server(tmp_path).running(
        *("--send-to", pacs.address, "--keep-unfinished-seconds", 0, "--results", "picture")
    ) as server:  # fmt: skip
        for part in (images[:-20], images[-20:], images):
            server.send(part)
            server.wait_until_idle()
            wait_until(lambda: not server.spooled())
        assert [line["cause"] for line in server.audit()] == ["", "late", ""]
        assert ["NOT READ" in each.SeriesDescription for each in pacs.stored] == [False, True, False]


def test_a_full_spool_refuses_images_and_loses_none(tmp_path, phantom):
    first, second = new_series(phantom[0]), new_series(phantom[0])
    server, pacs = Server(tmp_path), Pacs()
    options = ("--send-to", pacs.address, "--max-spool-mib", int(1.5 * phantom[0].hu.nbytes) >> 20)
    with server.running(*options, "--quiet-seconds", 600):
        statuses = server.send(first + second)
        taken = statuses.index(0xA700)
        assert taken > len(first) and set(statuses[taken:]) == {0xA700} and len(server.spooled()) == taken
        assert server.ask("/ready").status_code == 503
        assert server.metric("images_total", result="refused") == len(statuses) - taken
    with server.running(*options), pacs.running():
        wait_until(lambda: pacs.modalities(first) == ALL and server.ask("/ready").ok)
        assert set(server.send(second[taken - len(first) :])) == {0}
        server.wait_until_idle()
        assert pacs.modalities(second)[-3:] == ALL and server.audit()[-1]["images"] == len(second)


def test_http_and_dicom_over_tls(tmp_path, phantom):
    for name in ("site", "stranger"):
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", f"{name}.key", "-out", f"{name}.pem"),
        )

    def context(name, purpose=ssl.Purpose.SERVER_AUTH):
        made = ssl.create_default_context(purpose, cafile="site.pem")
        made.load_cert_chain(f"{name}.pem", f"{name}.key")
        return made

    server, pacs, images = Server(tmp_path, certificate=tmp_path / "site.pem"), Pacs(), new_series(phantom[0])
    tls = ("--tls-cert", "site.pem", "--tls-key", "site.key", "--tls-ca", "site.pem")
    with server.running(*tls, "--send-to", f"tls://{pacs.address}"):
        assert server.post(zipped(write(images, Path("series")))).json()["findings"]
        with pytest.raises(requests.ConnectionError):
            requests.get(f"http://127.0.0.1:{server.port}/health")
        assert server.send(images) is None
        assert server.send(images, tls_args=(context("stranger"), "127.0.0.1")) is None
        with socket.create_connection(("127.0.0.1", server.dicom_port)):  # a caller that says nothing
            assert set(server.send(images, tls_args=(context("site"), "127.0.0.1"))) == {0}
        with pacs.running(context("stranger", ssl.Purpose.CLIENT_AUTH)):
            wait_until(lambda: server.metric("deliveries_total", result="unreachable") or pacs.stored)
        assert not pacs.stored
        with pacs.running(context("site", ssl.Purpose.CLIENT_AUTH)):
            wait_until(lambda: pacs.modalities(images) == ALL)


def test_a_server_follows_its_alias_and_no_request_fails(tmp_path, phantom):
    write_volume_file(chest := Path("chest.nii.gz"), phantom[0])
    changes = {"usual": lambda old: old, "silent": lambda old: 1.0, "broken": lambda old: 0.9}
    names = [package_with(Path(folder), change)[1] for folder, change in changes.items()]
    server, stop, replies = Server(tmp_path), threading.Event(), []

    def keep_asking():
        while not stop.wait(1):
            replies.append(server.post(chest))

    def model():
        return server.ask("/model").json()

    def answers_with(name):
        wait_until(lambda: replies and replies[-1].json()["scans"][0]["model"] == name)
        return replies[-1].json()["findings"]

    with ExitStack() as stack:
        url, registry = stack.enter_context(mlflow_server(tmp_path))
        client = mlflow.MlflowClient(url, url)
        run("lungfusion", "register", *changes, "--name", "nodules", MLFLOW_TRACKING_URI=url)
        for manifest in (tmp_path / "artifacts").rglob("package/models/manifest.json"):
            if manifest.read_bytes() == Path("broken/models/manifest.json").read_bytes():
                manifest.with_name("model.onnx").write_bytes(b"damaged")
        client.set_registered_model_alias("nodules", "champion", "1")
        options = ("--model", "models:/nodules@champion", "--poll-seconds", 0.5)
        with server.running(*options, MLFLOW_TRACKING_URI=url), ThreadPoolExecutor(1) as pool:
            asking = pool.submit(keep_asking)
            try:
                assert answers_with(names[0])
                client.set_registered_model_alias("nodules", "champion", "2")
                assert not answers_with(names[1]) and model()["registry_version"] == "2"
                client.set_registered_model_alias("nodules", "champion", "3")
                wait_until(lambda: server.metric("model_stale"))
                assert model()["model"] == names[1] and "not the file that was packaged" in server.log
                client.set_registered_model_alias("nodules", "champion", "1")
                assert answers_with(names[0]) and not model()["problem"]
                assert server.metric("model_info") == server.metric("model_info", model=names[0]) == 1
            finally:
                stop.set()
            asking.result()
            assert {reply.status_code for reply in replies} == {200}

            mlflow.set_tracking_uri(url)
            stack.callback(mlflow.set_tracking_uri, None)
            pyfunc, record = mlflow.pyfunc.load_model("models:/nodules/1"), invoke_record(chest)
            for form in (pd.DataFrame([record]), [record]):
                assert len(pyfunc.predict(form)) == len(replies[-1].json()["findings"])
            stack.close()
            wait_until(lambda: model()["problem"])
            assert registry.poll() is not None and server.post(chest).ok
    shutil.rmtree(tmp_path / "artifacts")
    with server.running(*options, MLFLOW_TRACKING_URI=url):
        assert server.post(chest).json()["scans"][0]["model"] == names[0] and server.metric("model_stale")


@pytest.mark.parametrize(("threshold", "result"), [(1.0, "disagreed"), (None, "agreed")])
def test_a_challenger_is_compared_and_answers_nobody(threshold, result, tmp_path, phantom):
    folder, name = package_with(Path("challenger"), lambda old: threshold or old + 1e-9)
    images = new_series(phantom[0])
    with Pacs().running() as pacs, Server(tmp_path).running("--shadow", folder, "--send-to", pacs.address) as server:
        server.send(images)
        server.wait_until_idle()
        (line,) = server.audit()
        assert (line["shadow"]["model"], line["shadow"]["result"]) == (name, result) and line["model"] != name
        assert server.metric("shadow_scans_total") == server.metric("shadow_scans_total", result=result) == 1
        found = server.metric("shadow_findings_total", found_by="champion" if threshold else "both")
        assert found == server.metric("shadow_findings_total") == line["findings"] > 0
        sent = "".join(each.to_json() for each in pacs.stored)
        assert pacs.modalities(images) == ALL and name not in sent and line["model"] in sent
