"""The server among real peers. `peers.py` says how to install them."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from dicom_files import write
from peers import ohif, orthanc, program, prometheus, storescp
from PIL import Image
from processes import REPOSITORY, run, wait_until
from served import TOKEN, Server, new_series, package_with

import lungfusion

pytestmark = pytest.mark.slow
PICTURES = os.environ.get("LUNGFUSION_TEST_PICTURES", ".")  # a folder to keep the screenshots in
NODULE = (-47.4, -30.2, -169.6)  # of LIDC-IDRI-0003, 12.8 mm by its readers


@pytest.fixture(scope="module")
def study(real_data, tmp_path_factory):
    """Orthanc forwards a real series as it arrives, and gets the results by C-STORE."""
    server = Server(folder := tmp_path_factory.mktemp("orthanc"))
    (folder / "forward.lua").write_text(re.search(r"```lua\n(.*?)```", manual(), re.DOTALL)[1])
    modalities = {"lungfusion": ["LUNGFUSION", "127.0.0.1", server.dicom_port]}
    options = ("--model", "msh_cnn", "--allow", "ORTHANC@127.0.0.1")
    with (
        orthanc(folder, DicomModalities=modalities, LuaScripts=[str(folder / "forward.lua")], StableAge=3) as pacs,
        server.running(*options, "--send-to", f"ORTHANC@127.0.0.1:{pacs.dicom_port}"),
    ):
        pacs.post("/modalities/lungfusion/echo")
        files = sorted((real_data / "lidc/LIDC-IDRI-0003").rglob("*.dcm"))
        for path in files:
            pacs.post("/instances", data=path.read_bytes())
        wait_until(lambda: server.audit() and server.audit()[-1]["images"] == len(files))
        server.wait_until_idle()
        yield pacs, server, [pydicom.dcmread(path, stop_before_pixels=True) for path in files]


def manual():
    return (REPOSITORY / "docs/serve.md").read_text()


def test_orthanc_forwards_a_study_and_holds_the_results(study):
    pacs, server, images = study
    results = {each.Modality: each for each in pacs.results()}
    assert len(pacs.results()) == 3 and set(results) == {"SEG", "SR", "OT"} and len(pacs.get("/studies").json()) == 1
    assert len(results["SEG"].SegmentSequence) == server.audit()[-1]["findings"] > 0
    assert images[0].PatientID not in server.log
    wait_until(lambda: not server.spooled())


def test_ohif_draws_the_outline_on_the_nodule_and_the_reports_measurements(study):
    pacs, _, images = study
    nearest = min(images, key=lambda image: abs(image.ImagePositionPatient[2] - NODULE[2]))
    with ohif(pacs, nearest.StudyInstanceUID) as page:
        pane = page.locator("[data-cy=viewport-pane]")

        def open_series(description):
            page.locator("[data-cy^=study-browser-thumbnail]", has_text=description).dblclick()

        def coloured():
            """The pixels of the CT image that are not grey, as its own columns and rows."""
            page.screenshot(path=Path(PICTURES, "ohif-seg.png"))
            box = pane.bounding_box()
            side, rgb = box["height"], np.asarray(Image.open(Path(PICTURES, "ohif-seg.png")).convert("RGB"))
            left, top = round(box["x"] + (box["width"] - side) / 2), round(box["y"])
            shown = np.ptp(rgb[top : top + round(side), left : left + round(side)], axis=2) > 60
            pixels = np.argwhere(shown)[:, ::-1] * nearest.Rows / side
            return pixels[(abs(pixels / nearest.Rows - 0.5) < 0.35).all(axis=1)]  # the corners hold text

        # OHIF 3.14 sizes the CT's voxels by its first slice, and fails at a SEG's statistics until that is loaded.
        number = page.locator("[data-cy=viewport-overlay-bottom-right]")
        page.locator("[data-cy^=study-browser-thumbnail]", has_text=str(nearest.SeriesNumber)).dblclick()
        number.get_by_text(f"/{len(images)})").wait_for()
        for key, place in (("End", len(images)), ("Home", 1)):
            page.keyboard.press(key)
            number.get_by_text(f"({place}/").wait_for()
            page.wait_for_timeout(2000)

        open_series("Lung findings")
        pane.locator("svg.svg-layer :is(line, polyline, path)").first.wait_for(state="attached")
        page.screenshot(path=Path(PICTURES, "ohif-sr.png"))
        assert re.search(r"\d mm", pane.text_content())

        open_series("Lung outlines")
        page.click("[data-cy=yes-hydrate-btn]")
        page.locator("[data-cy=yes-hydrate-btn]").wait_for(state="detached")
        wait_until(lambda: len(coloured()), pause=1)
        while (now := int(re.search(r"I:\s*(\d+)", number.text_content())[1])) != nearest.InstanceNumber:
            page.keyboard.press("ArrowDown" if now < nearest.InstanceNumber else "ArrowUp")
            wait_until(lambda now=now: not re.search(rf"I:\s*{now}\b", number.text_content()))

        def outline_is_on_the_nodule():
            offsets = coloured() * nearest.PixelSpacing[0] + nearest.ImagePositionPatient[:2] - np.array(NODULE[:2])
            near = offsets[np.linalg.norm(offsets, axis=1) < 25]
            return len(near) and np.linalg.norm(near.mean(axis=0)) < 3 and 9 < np.ptp(near, axis=0).max() < 18

        wait_until(outline_is_on_the_nodule, pause=1)
        open_series("Lung summary")
        pane.get_by_text("Lung summary").wait_for()
        page.screenshot(path=Path(PICTURES, "ohif-summary.png"))


def test_ohif_opens_a_report_without_findings(tmp_path, phantom):
    images = new_series(phantom[0])[::4]
    lungfusion.predict(write(images, Path("series")), model=package_with(Path("model"), lambda _: 1.0)[0], output="out")
    with orthanc(tmp_path) as pacs:
        for path in Path().glob("[so]*/**/*.dcm"):
            pacs.post("/instances", data=path.read_bytes())
        with ohif(pacs, images[0].StudyInstanceUID) as page:
            page.locator("[data-cy=viewport-overlay-bottom-right]").get_by_text("I:").wait_for()
            page.locator("[data-cy^=study-browser-thumbnail]", has_text="Lung findings").dblclick()
            page.locator("[data-cy=viewport-pane]").get_by_text("without findings").wait_for()
            page.screenshot(path=Path(PICTURES, "ohif-no-findings.png"))


def test_results_reach_orthanc_by_dicomweb(tmp_path, phantom):
    login = {"AuthenticationEnabled": True, "RegisteredUsers": {"site": "secret"}}
    with orthanc(tmp_path, **login) as pacs:
        server, options = Server(tmp_path), ("--send-to", f"{pacs.url.replace('site:secret@', '')}/dicom-web")
        with server.running(*options):
            server.send(new_series(phantom[0]))
            wait_until(lambda: "HTTP 401" in server.log)
        with server.running(*options, LUNGFUSION_PACS_AUTHORIZATION="Basic c2l0ZTpzZWNyZXQ="):
            server.wait_until_idle()
        assert sorted(each.Modality for each in pacs.results()) == ["OT", "SEG", "SR"]


def test_dcmtk_sends_and_receives_while_prometheus_scrapes(tmp_path, phantom):
    server, received = Server(tmp_path), tmp_path / "received"
    received.mkdir()
    deploy = Path(shutil.copytree(REPOSITORY / "deploy", tmp_path / "deploy"))
    config = (deploy / "prometheus.yml").read_text().replace(":5001", f":{server.port}").replace("15s", "1s")
    (deploy / "prometheus.yml").write_text(config)
    (deploy / "lungfusion.token").write_text(TOKEN)
    with (
        storescp(received) as port,
        server.running("--send-to", f"STORESCP@127.0.0.1:{port}"),
        prometheus(deploy / "prometheus.yml", tmp_path) as ask,
    ):
        address = ("--call", "LUNGFUSION", "127.0.0.1", server.dicom_port)
        run(program("echoscu"), *address)
        run(program("storescu"), "--scan-directories", *address, write(new_series(phantom[0]), Path("series")))
        server.wait_until_idle()
        files = {pydicom.dcmread(path).Modality: path for path in received.iterdir()}
        assert set(files) == {"SEG", "SR", "OT"} and "Finding 1" in run(program("dsrdump"), files["SR"])
        run(program("dcm2pnm"), files["OT"], "summary.ppm")

        wait_until(lambda: ask("query", query='lungfusion_scans_total{status="read", via="dicom"} == 1')["result"])
        rules = [rule for group in ask("rules")["groups"] for rule in group["rules"]]
        used = {name for rule in rules for name in re.findall(r"lungfusion_\w+", rule["query"])}
        assert len(used) > 8 and used <= set(ask("label/__name__/values"))
        Path("metrics.txt").write_text(server.ask("/metrics").text)
        run("sh", "-c", f"{program('promtool')} check metrics < metrics.txt")


def test_each_alert_fires_on_its_trouble():
    run(program("promtool"), "check", "rules", REPOSITORY / "deploy/alerts.yml")
    run(program("promtool"), "test", "rules", REPOSITORY / "tests/alerts.yml")
