"""Start the parts of the server, and stop them."""

import gc
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import uvicorn

from lungfusion.errors import InputError
from lungfusion.networks.devices import device_name
from lungfusion.scratch import sweep_scratch
from lungfusion.serving import metrics
from lungfusion.serving.log import log, repeat, start_log
from lungfusion.serving.outbox import Outbox
from lungfusion.serving.pacs import pacs_of
from lungfusion.serving.receipts import forget_old_receipts
from lungfusion.serving.receiver import receiving
from lungfusion.serving.routes import build_app
from lungfusion.serving.series import SeriesReader
from lungfusion.serving.service import Service
from lungfusion.serving.settings import RESULTS, Settings
from lungfusion.serving.spool import Spool
from lungfusion.serving.state import own_state

IMAGE_BYTES = 1 << 20  # a server without room for this much is not ready


def serve(settings: Settings) -> None:
    """Runs until SIGTERM or Ctrl-C, and then finishes the scans that it is reading."""
    pacs, stop = pacs_of(settings), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn passes it on once its requests are answered
    with own_state(settings.state) as state, _bound(settings) as listener, ExitStack() as running:
        start_log()
        sweep_scratch()  # a kill may have left an upload unpacked
        gc.freeze()  # pynetdicom collects garbage every few associations, and would walk through all of PyTorch
        service = Service(settings, state)
        running.callback(service.close)
        outbox = Outbox(state, unwanted=set(RESULTS) - set(settings.results))
        spool = Spool(state, settings.quiet_seconds, settings.max_spool_bytes, lambda: outbox.size)
        _watch(spool, outbox, settings)
        if settings.dicom_port:
            running.enter_context(receiving(settings, state, spool))
            log.info("receiving DICOM as %s@%s:%d", settings.ae_title, settings.dicom_host, settings.dicom_port)
            if not pacs:
                log.warning("without --send-to, the findings of DICOM series go only to the audit log")

        readers = running.enter_context(ExitStack())
        running.callback(stop.set)
        reader = SeriesReader(settings, service, spool, outbox)
        for _ in range(settings.concurrency):
            readers.callback(repeat("answering a series", reader.answer_next, stop).join)
        repeat("deleting old receipts", partial(forget_old_receipts, state), stop)
        if pacs:
            repeat("sending results", partial(outbox.deliver, pacs), stop)
        if followed := [model for model in (service.champion, service.challenger) if model and model.alias]:
            repeat("following the registry", lambda: min([model.follow() for model in followed]), stop)

        address = f"{'https' if settings.tls_cert else 'http'}://{settings.host}:{settings.port}"
        detector = service.champion.loaded.detector
        where = device_name(detector.engines.device)
        print(f"Serving {detector.version} on {where} at {address}, with its state in {state.folder}", flush=True)
        config = uvicorn.Config(
            build_app(settings, service, partial(spool.has_room, IMAGE_BYTES)),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
        uvicorn.Server(config).run([listener])


@contextmanager
def _bound(settings: Settings) -> Iterator[socket.socket]:
    """A port that is taken shows at once. Nothing can connect until uvicorn listens."""
    with socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET, proto=socket.IPPROTO_TCP) as bound:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            bound.bind((settings.host, settings.port))
        except OSError as error:
            raise InputError(f"{settings.host}:{settings.port}: {error.strerror}; choose another") from None
        yield bound


def _watch(spool: Spool, outbox: Outbox, settings: Settings) -> None:
    def gauge(queue: str, ages: Callable[[], list[float]]) -> None:
        metrics.QUEUE.labels(queue).set_function(lambda: len(ages()))
        metrics.QUEUE_AGE.labels(queue).set_function(lambda: max(ages(), default=0))

    gauge("spool", spool.waiting)
    gauge("outbox", outbox.waiting)
    metrics.SPOOL_BYTES.set_function(lambda: spool.size)
    metrics.SPOOL_LIMIT.set(settings.max_spool_bytes)
