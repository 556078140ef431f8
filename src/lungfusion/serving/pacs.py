"""Store results in a PACS, by C-STORE or by DICOMweb."""

import os
import re
import socket
import ssl
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import requests
from pydicom import uid
from pynetdicom import AE, Association, evt
from pynetdicom.status import code_to_category

from lungfusion.errors import InputError
from lungfusion.serving.settings import AE_TITLE, Settings

Store = Callable[[Path], None]
SECONDS_TO_CONNECT = 10
SECONDS_TO_ANSWER = 120
RESULT_CLASSES = (uid.SegmentationStorage, uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage)
DICOM_ADDRESS = re.compile(rf"(?P<tls>tls://)?(?P<title>{AE_TITLE})@\[?(?P<host>[^@/\[\]\s]+)\]?:(?P<port>\d{{1,5}})")


class Unreachable(Exception):
    """No result can be stored now."""


class Refused(Exception):
    """This result cannot be stored now, and others may."""


@dataclass(frozen=True)
class DicomPacs:
    own_title: str
    title: str
    host: str
    port: int
    tls: ssl.SSLContext | None

    @contextmanager
    def connect(self) -> Iterator[Store]:
        entity = AE(self.own_title)
        entity.connection_timeout = SECONDS_TO_CONNECT
        entity.dimse_timeout = entity.network_timeout = SECONDS_TO_ANSWER
        for syntax in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian):  # apart, so that few need converting
            for sop_class in RESULT_CLASSES:
                entity.add_requested_context(sop_class, syntax)
        try:
            association = entity.associate(
                self.host,
                self.port,
                ae_title=self.title,
                tls_args=(self.tls, self.host) if self.tls else None,
                evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)],
            )
        except OSError:
            raise Unreachable("its host name is unknown") from None
        if association.is_rejected and (answer := association.acceptor.primitive):
            raise Unreachable(f"it rejects the association: {answer.reason_str}")
        if not association.is_established:
            raise Unreachable("it takes no kind of result" if association.rejected_contexts else "no association")
        try:
            yield partial(self._store, association)
        finally:
            association.release()

    @staticmethod
    def _store(association: Association, path: Path) -> None:
        try:
            status = association.send_c_store(path).get("Status")
        except ValueError:
            raise Refused("it does not take this kind of object; see --results") from None
        except RuntimeError:  # the association has ended
            status = None
        if status is None:
            raise Unreachable("it hung up")
        if code_to_category(status) not in ("Success", "Warning"):
            raise Refused(f"status 0x{status:04X}")


@dataclass(frozen=True)
class DicomWebPacs:
    url: str = field(repr=False)
    options: dict[str, Any] = field(repr=False)
    authorization: str | None = field(repr=False)

    @contextmanager
    def connect(self) -> Iterator[Store]:
        with requests.Session() as session:
            yield partial(self._store, session)

    def _store(self, session: requests.Session, path: Path) -> None:
        """STOW-RS, with one instance in a request, so that the reply's status is that instance's."""
        boundary = uuid.uuid4().hex
        headers = {
            "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
            "Accept": "application/dicom+json",
            **({"Authorization": self.authorization} if self.authorization else {}),
        }
        head, tail = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n", f"\r\n--{boundary}--\r\n"
        body = head.encode() + path.read_bytes() + tail.encode()
        try:
            reply = session.post(f"{self.url}/studies", body, headers=headers, **self.options)
        except requests.RequestException as error:
            raise Unreachable(type(error).__name__) from None
        if reply.status_code in (400, 409, 413, 415, 500) or _lists_a_failure(reply):
            raise Refused(f"HTTP {reply.status_code}")
        if reply.status_code not in (200, 202):
            raise Unreachable(f"HTTP {reply.status_code}")
        if "html" in reply.headers.get("Content-Type", ""):
            raise Unreachable("a web page answers at that address")


Pacs = DicomPacs | DicomWebPacs


def _lists_a_failure(reply: requests.Response) -> bool:
    try:
        return bool(reply.json()["00081198"]["Value"])  # Failed SOP Sequence
    except ValueError, KeyError, TypeError:
        return False


def pacs_of(settings: Settings) -> Pacs | None:
    if not (address := settings.send_to):
        return None
    if re.match(r"https?://[^/]", address):
        options = {
            "timeout": (SECONDS_TO_CONNECT, SECONDS_TO_ANSWER),
            "allow_redirects": False,  # results go only where they were told to
            "verify": str(settings.tls_ca) if settings.tls_ca else True,
            "cert": (str(settings.tls_cert), str(settings.tls_key or settings.tls_cert)) if settings.tls_cert else None,
        }
        url = address.rstrip("/").removesuffix("/studies")
        return DicomWebPacs(url, options, os.environ.get("LUNGFUSION_PACS_AUTHORIZATION"))
    if not (parts := DICOM_ADDRESS.fullmatch(address)) or not 0 < int(parts["port"]) < 65536:
        raise InputError("--send-to: is not an address; give AET@HOST:PORT, tls://AET@HOST:PORT or a DICOMweb URL")
    tls = settings.tls_context(ssl.PROTOCOL_TLS_CLIENT) if parts["tls"] else None
    return DicomPacs(settings.ae_title, parts["title"], parts["host"], int(parts["port"]), tls)


def tune_socket(event: evt.Event) -> None:
    """pynetdicom's own would wait for ever on half a message, and 40 ms before each short one."""
    connection: Any = event.assoc.dul.socket.socket  # type: ignore[union-attr]
    connection.settimeout(SECONDS_TO_ANSWER)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
