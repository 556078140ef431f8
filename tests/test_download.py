"""Downloads, against a local server that behaves as the publishers' are documented to."""

import hashlib
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import numpy as np
import pytest

SCAN = np.random.default_rng(0).bytes(3 << 20)


def packed(name, content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr(name, content)
    return archive.getvalue()


class Publisher(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        site, url = self.server, urlparse(self.path)
        name = url.path.rpartition("/")[2]
        site.asked.append((name, self.headers["Range"]))
        assert "lungfusion/" in self.headers["User-Agent"] or name.endswith(".dcm") or url.query
        fault = site.faults.pop(name, None)
        if "prefix" in (query := parse_qs(url.query)):
            content = self.bucket_listing(query["prefix"][0])
        elif name.isdigit():
            content = json.dumps({"files": [self.entry(key) for key in site.files]}).encode()
        else:
            content = b"slice" if name.endswith(".dcm") else site.files[name]
        start = int(self.headers["Range"][6:].partition("-")[0]) if self.headers["Range"] else 0
        self.send_response({"busy": 429, "forbidden": 403}.get(fault, 206 if self.headers["Range"] else 200))
        self.send_header("Retry-After", "0")
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        content = {"cut": content[: 2 << 20], "corrupt": content[::-1]}.get(fault, content)
        self.wfile.write(content[start:] if self.command == "GET" else b"")

    def entry(self, key):
        content = self.server.files[key]
        link = f"{self.server.url}/files/{key}"
        return {
            "key": key,
            "size": len(content),
            "checksum": f"md5:{hashlib.md5(content).hexdigest()}",
            "links": {"self": link},
        }

    def bucket_listing(self, prefix):
        stamp = "<LastModified>2020-01-01T00:00:00Z</LastModified><Size>5</Size><StorageClass>STANDARD</StorageClass>"
        keys = "".join(f"<Contents><Key>{prefix}{n}.dcm</Key>{stamp}</Contents>" for n in range(self.server.slices))
        return f"<ListBucketResult><IsTruncated>false</IsTruncated>{keys}</ListBucketResult>".encode()


@pytest.fixture
def site(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Publisher) as site:
        site.url, site.asked, site.faults = f"http://127.0.0.1:{site.server_port}", [], {}
        site.files = {
            "annotations.csv": b"a",
            "candidates.csv": b"b",
            "candidates_V2.zip": packed("candidates_V2.csv", "c"),
            "evaluationScript.zip": packed("evaluationScript/annotations/annotations_excluded.csv", "d"),
            "subset0.zip": packed("subset0/a.raw", SCAN),
            "xml.zip": packed("tcia-lidc-xml/185/069.xml", "<a/>"),
        }
        monkeypatch.setenv("LUNGFUSION_ZENODO_URL", site.url)
        monkeypatch.setenv("LUNGFUSION_LIDC_XML_URL", f"{site.url}/xml.zip")
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield site
        site.shutdown()


LUNA16 = ("download", "luna16", "--subset", 0, "-o", "luna")


def test_size_and_licence_come_first_and_no_means_no(site, cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    outcome = cli(*LUNA16)
    assert outcome.status == 1 and "CC BY 4.0" in outcome.out and "Size: " in outcome.out
    assert not Path("luna").exists()


def test_a_broken_transfer_resumes_and_a_finished_one_is_not_repeated(site, cli):
    site.faults = {"subset0.zip": "cut", "annotations.csv": "busy"}
    assert cli(*LUNA16, "--yes").status == 0
    assert Path("luna/subset0/a.raw").read_bytes() == SCAN
    assert ("subset0.zip", f"bytes={2 << 20}-") in site.asked
    site.asked.clear()
    assert cli(*LUNA16, "--yes").status == 0
    assert all(name.isdigit() for name, _ in site.asked)


def test_a_refusal_shows_its_status(site, cli):
    site.faults = {"annotations.csv": "forbidden"}
    assert "HTTP 403 Forbidden" in cli(*LUNA16, "--yes").error()


def test_a_wrong_checksum_is_never_unpacked(site, cli):
    site.faults = {"subset0.zip": "corrupt"}
    assert "arrived damaged" in cli(*LUNA16, "--yes").error()
    assert not Path("luna/subset0").exists()
    assert cli(*LUNA16, "--yes").status == 0


def test_a_right_archive_that_will_not_open_is_kept(site, cli):
    site.files["subset0.zip"] = b"not for zipfile"
    assert "7z x" in cli(*LUNA16, "--yes").error()
    assert Path("luna/subset0.zip").exists()


@pytest.mark.slow
def test_lidc_counts_each_series_files_and_resumes(site, cli, monkeypatch):
    idc = pytest.importorskip("idc_index.index")
    monkeypatch.setattr(idc, "aws_endpoint_url", site.url)
    # The S3 client would ask a metadata service for its region and keys.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    command = ("download", "lidc", "--patients", 1, "-o", "lidc", "--yes")
    site.slices = 100
    outcome = cli(*command)
    assert outcome.status == 1 and "1 of 1 series are incomplete" in outcome.err and "CC BY 3.0" in outcome.out
    site.slices = 133
    assert cli(*command).status == 0
    assert len(list(Path("lidc/LIDC-IDRI-0001").glob("*/*.dcm"))) == 133
    assert Path("lidc/tcia-lidc-xml/185/069.xml").exists()
