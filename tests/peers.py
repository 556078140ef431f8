"""Other people's programs that talk to the server: Orthanc, DCMTK, Prometheus and OHIF, all on loopback."""

import io
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import urlparse

import pydicom
import pytest
import requests
from processes import background, free_port, wait_until

INSTALL = "apt-get install orthanc orthanc-dicomweb dcmtk prometheus chromium"
# OHIF catches these before Playwright would see them.
NOTE_ERRORS = """window.uncaught = [];
for (const kind of ["error", "unhandledrejection"])
  addEventListener(kind, event => uncaught.push((event.error ?? event.reason)?.stack ?? event.message));"""
SENDERS = 8
OHIF = Path(sys.prefix, "ohif/package/dist")


def installed(path):
    """A missing peer fails its test. A skip would pass for a success."""
    if not path or not Path(path).exists():
        pytest.fail(f"a program is missing; on Debian or Ubuntu, run: {INSTALL}", pytrace=False)
    return path


def program(name):
    """Not from the virtual environment, where pynetdicom puts programs with DCMTK's names."""
    return installed(shutil.which(name, path="/usr/local/bin:/usr/bin:/usr/sbin:/opt/homebrew/bin"))


def send_until_acknowledged(folder, port):
    """As a PACS does, it sends a whole series again if the association breaks."""
    address = ("--call", "LUNGFUSION", "127.0.0.1", str(port))
    command = [
        program("storescu"),
        "--propose-jls-lossless",
        "--scan-directories",
        "--scan-pattern",
        "*.dcm",
        *address,
        folder,
    ]
    environment = os.environ | {"TCP_NODELAY": "1"}
    wait_until(lambda: not subprocess.run(command, capture_output=True, env=environment).returncode, 600, pause=1)


def answers(url):
    with suppress(requests.ConnectionError):
        return requests.get(url, timeout=30).ok


@dataclass
class Orthanc:
    url: str
    dicom_port: int

    def get(self, path):
        reply = requests.get(self.url + path)
        reply.raise_for_status()
        return reply

    def post(self, path, **content):
        reply = requests.post(self.url + path, **content)
        reply.raise_for_status()
        return reply.json()

    def results(self):
        query = {"Level": "Instance", "Query": {"Manufacturer": "lungfusion"}}
        files = [self.get(f"/instances/{each}/file").content for each in self.post("/tools/find", json=query)]
        return [pydicom.dcmread(io.BytesIO(content)) for content in files]


@contextmanager
def orthanc(folder, **settings):
    """Orthanc cannot be bound to loopback, so it is told to refuse other machines."""
    http_port, dicom_port = free_port(), free_port()
    settings |= {
        "HttpPort": http_port,
        "DicomPort": dicom_port,
        "DicomAet": "ORTHANC",
        "RemoteAccessAllowed": False,
        "DicomAlwaysAllowStore": False,
        "DicomAlwaysAllowEcho": False,
        "DicomCheckModalityHost": True,
        "StorageDirectory": str(folder / "orthanc"),
        "SyncStorageArea": False,
        "Plugins": [installed("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")],
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    with background(program("Orthanc"), f"--logfile={folder}/orthanc.log", folder / "orthanc.json"):
        login = "".join(f"{user}:{password}@" for user, password in settings.get("RegisteredUsers", {}).items())
        url = f"http://{login}127.0.0.1:{http_port}"
        wait_until(lambda: answers(f"{url}/system"))
        yield Orthanc(url, dicom_port)


@contextmanager
def storescp(folder):
    """Yields its port. It gets each connection as from inetd, since it would itself listen on every address."""
    command = [program("storescp"), "--inetd", "--output-directory", folder]
    with TCPServer(("127.0.0.1", 0), lambda connection, *_: subprocess.run(command, stdin=connection)) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()


@contextmanager
def prometheus(config, folder):
    """Yields a function that asks its API."""
    address = f"127.0.0.1:{free_port()}"
    options = (f"--config.file={config}", f"--storage.tsdb.path={folder}/tsdb", f"--web.listen-address={address}")
    with background(program("prometheus"), *options, "--log.level=error"):
        wait_until(lambda: answers(f"http://{address}/-/ready"))
        yield lambda path, **query: requests.get(f"http://{address}/api/v1/{path}", query).json()["data"]


def ohif_config():
    source = {"qidoRoot": "/dicom-web", "wadoRoot": "/dicom-web", "omitQuotationForMultipartRequest": True}
    source |= {"imageRendering": "wadors", "enableStudyLazyLoad": True, "bulkDataURI": {"enabled": True}}
    namespace = "@ohif/extension-default.dataSourcesModule.dicomweb"
    config = {
        **{"routerBasename": "/", "extensions": [], "modes": [], "defaultDataSourceName": "orthanc"},
        "dataSources": [{"namespace": namespace, "sourceName": "orthanc", "configuration": source}],
        "investigationalUseDialog": {"option": "never"},
        "maxNumberOfWebWorkers": 1,
    }
    return f"window.config = {json.dumps(config)};"


@contextmanager
def ohif(pacs, study):
    """A page of headless Chromium with the study open. OHIF's files seem to come from the PACS, and no other host
    can be reached."""
    from playwright.sync_api import sync_playwright

    if not OHIF.is_dir():
        pytest.fail("OHIF is missing; install npm, and run: make ohif", pytrace=False)

    def serve(route):
        path = urlparse(route.request.url).path
        if not route.request.url.startswith(f"{pacs.url}/"):
            route.abort()
        elif path.startswith("/dicom-web/"):
            route.continue_()
        elif path == "/app-config.js":
            route.fulfill(body=ohif_config(), content_type="text/javascript")
        else:
            route.fulfill(path=file if (file := OHIF / path[1:]).is_file() else OHIF / "index.html")

    options = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--enable-unsafe-swiftshader"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=options)
        context = browser.new_context(viewport={"width": 1400, "height": 850}, service_workers="block")
        context.add_init_script("localStorage.setItem('shownTours', '[\"basicViewerTour\"]')")
        context.add_init_script(NOTE_ERRORS)
        context.route("**/*", serve)
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.goto(f"{pacs.url}/viewer?StudyInstanceUIDs={study}")
        yield page
        assert not (errors := page.evaluate("uncaught")), errors
        browser.close()
