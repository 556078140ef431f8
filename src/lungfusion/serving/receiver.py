"""Receive images by C-STORE, and answer C-ECHO."""

import io
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from pydicom import Dataset, uid
from pydicom.filereader import read_partial
from pydicom.tag import Tag
from pynetdicom import AE, Association, _config, evt
from pynetdicom.dimse_primitives import C_STORE

from lungfusion.errors import InputError
from lungfusion.serving import metrics
from lungfusion.serving.log import log, log_fault
from lungfusion.serving.pacs import tune_socket
from lungfusion.serving.settings import Settings
from lungfusion.serving.spool import Spool, SpoolFull
from lungfusion.serving.state import State

SUCCESS, NOT_AUTHORISED, OUT_OF_RESOURCES = 0x0000, 0x0124, 0xA700
CALLER_NOT_RECOGNISED = (1, 1, 3)
VERIFICATION = "1.2.840.10008.1.1"
MAX_ASSOCIATIONS = 32
MAX_PDU_BYTES = 1 << 20  # a whole slice; pynetdicom's 16 kB cost several times the work
LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
KEY_TAGS = ["Manufacturer", "PatientID", "StudyInstanceUID", "SeriesNumber", "SeriesInstanceUID"]
LAST_KEY_GROUP = 0x0020


@dataclass
class _Visit:
    """What one association has brought."""

    series: set[str] = field(default_factory=set)
    refused: set[str] = field(default_factory=set)
    message_bytes: int = 0
    is_admitted: bool = False


class _Receiver:
    def __init__(self, settings: Settings, state: State, spool: Spool) -> None:
        self._settings, self._state, self._spool = settings, state, spool
        self._visits: WeakKeyDictionary[Association, _Visit] = WeakKeyDictionary()

    def _visit(self, event: evt.Event) -> _Visit:
        return self._visits.setdefault(event.assoc, _Visit())

    def on_request(self, event: evt.Event) -> None:
        """pynetdicom would ignore an error here, so `on_store` checks that the caller was admitted."""
        association, callers = event.assoc, self._settings.callers
        request, address = association.requestor.primitive, association.requestor.address
        assert request is not None
        if callers and not any(caller.admits(request.calling_ae_title, address) for caller in callers):
            association.acse.send_reject(*CALLER_NOT_RECOGNISED)
            self.on_rejection(event)
            association.kill()
            return
        self._visit(event).is_admitted = True
        for context in request.presentation_context_definition_list:  # its first syntax will be accepted
            context.transfer_syntax = sorted(context.transfer_syntax, key=_may_be_lossy)

    def on_rejection(self, event: evt.Event) -> None:
        request = event.assoc.requestor.primitive
        assert request is not None
        metrics.REJECTED_ASSOCIATIONS.inc()
        caller = (request.calling_ae_title, event.assoc.requestor.address, request.called_ae_title)
        log.warning("rejected %r at %s, which called %r", *caller)

    def on_data(self, event: evt.Event) -> None:
        """pynetdicom holds a whole object in memory, whatever its size."""
        visit, limit = self._visit(event), self._settings.max_request_bytes
        visit.message_bytes += len(event.data)
        if visit.message_bytes > limit:
            visit.message_bytes = 0
            metrics.IMAGES.labels("refused").inc()
            log.error("hung up on an object of over %d MiB; see --max-request-mib", limit >> 20)
            event.assoc.abort()

    def on_store(self, event: evt.Event) -> int:
        visit, content = self._visit(event), event.encoded_dataset()
        visit.message_bytes = 0
        if not visit.is_admitted:
            return NOT_AUTHORISED
        assert isinstance(event.request, C_STORE)
        header, image = _key_tags(content), self._state.hash(event.request.AffectedSOPInstanceUID)
        if header.get("Manufacturer") == "lungfusion":  # a PACS that forwards everything forwards our results too
            metrics.IMAGES.labels("ignored").inc()
            return SUCCESS
        key = self._series_key(header, image)
        try:
            self._spool.store(key, image, content)
        except (SpoolFull, OSError) as error:
            if not visit.refused and isinstance(error, SpoolFull):
                log.error("the spool or its disk is full, so images are refused; see --max-spool-mib")
            elif not visit.refused:
                log_fault("an image could not be stored, and was refused", error)
            visit.refused.add(key)
            metrics.IMAGES.labels("refused").inc()
            return OUT_OF_RESOURCES
        visit.series.add(key)
        metrics.IMAGES.labels("stored").inc()
        return SUCCESS

    def _series_key(self, header: Dataset, image: str) -> str:
        """STUDY-NUMBER-SERIES, as hashes. Anonymisers blank the UIDs, or give many patients the same."""
        values = [str(header.get(keyword) or "") for keyword in KEY_TAGS[1:]]
        study, number, series = map(self._state.hash, (values[:2], values[2], values[3]))
        return f"{study[:16]}-{number[:8]}-{series if any(values) else image}"

    def on_release(self, event: evt.Event) -> None:
        visit = self._visit(event)
        for key in visit.series - visit.refused:
            self._spool.release(key)


def _may_be_lossy(syntax: Any) -> bool:
    return syntax in LOSSY or syntax.is_private


def _key_tags(content: bytes) -> Dataset:
    """Empty if they cannot be read. The image is stored all the same, and the reader says what is wrong with it."""
    with suppress(Exception):
        tags: list[Any] = [Tag(keyword) for keyword in KEY_TAGS]
        header = read_partial(io.BytesIO(content), lambda tag, *_: tag.group > LAST_KEY_GROUP, specific_tags=tags)
        list(header)  # values are decoded on first use
        return header
    return Dataset()


@contextmanager
def receiving(settings: Settings, state: State, spool: Spool) -> Iterator[None]:
    assert settings.dicom_port
    _config.LOG_HANDLER_LEVEL = "none"
    _config.UNRESTRICTED_STORAGE_SERVICE = True  # so that a PACS can forward whole studies
    receiver, entity = _Receiver(settings, state, spool), AE(settings.ae_title)
    entity.add_supported_context(VERIFICATION)
    entity.require_called_aet = True
    entity.maximum_associations, entity.maximum_pdu_size = MAX_ASSOCIATIONS, MAX_PDU_BYTES
    handlers: list[evt.EventHandlerType] = [
        (evt.EVT_CONN_OPEN, tune_socket),
        (evt.EVT_REQUESTED, receiver.on_request),
        (evt.EVT_REJECTED, receiver.on_rejection),
        (evt.EVT_DATA_RECV, receiver.on_data),
        (evt.EVT_C_STORE, receiver.on_store),
        (evt.EVT_RELEASED, receiver.on_release),
    ]
    tls = settings.tls_context(ssl.PROTOCOL_TLS_SERVER) if settings.tls_cert and not settings.plain_dicom else None
    try:
        entity.start_server((settings.dicom_host, settings.dicom_port), False, tls, handlers)
    except OSError as error:
        raise InputError(f"--dicom-port {settings.dicom_port}: {error.strerror}; choose another") from None
    try:
        yield
    finally:
        entity.shutdown()
