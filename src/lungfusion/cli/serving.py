"""The commands that run a model as a service, and look into what it did."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from lungfusion.cli.options import Device, Model
from lungfusion.cli.output import fail
from lungfusion.locations import DEFAULT_MODEL


def _file(help: str) -> Any:
    return typer.Option(exists=True, dir_okay=False, help=help)


def serve(
    model: Model = DEFAULT_MODEL,
    device: Device = "auto",
    shadow: Annotated[str | None, typer.Option(help="A challenger, whose results are only compared.")] = None,
    poll_seconds: Annotated[float, typer.Option(min=0.1, help="How often an alias is looked up.")] = 5,
    state: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="For the spool and the audit log [~/.local/state/lungfusion/serve-PORT]."),
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="Scans read at once; others wait on disk.")] = 2,
    host: Annotated[str, typer.Option(help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option("--port", "-p", min=1, max=65535)] = 5001,
    token_file: Annotated[
        Path | None, _file("Holds the token that clients must send; or set LUNGFUSION_TOKEN.")
    ] = None,
    max_request_mib: Annotated[int, typer.Option(min=1, help="The largest request or DICOM object.")] = 768,
    dicom_port: Annotated[int | None, typer.Option(min=1, max=65535, help="Receive C-STORE here.")] = None,
    dicom_host: Annotated[str | None, typer.Option(help="If not --host. Any but loopback needs --allow.")] = None,
    ae_title: str = "LUNGFUSION",
    allow: Annotated[list[str] | None, typer.Option(help="A DICOM caller: AET or AET@ADDRESS. Repeat it.")] = None,
    send_to: Annotated[
        str | None, typer.Option(help="The PACS: AET@HOST:PORT, tls://AET@HOST:PORT, or a DICOMweb URL.")
    ] = None,
    results: Annotated[str, typer.Option(help="What the PACS gets.")] = "seg,sr,picture",
    quiet_seconds: Annotated[float, typer.Option(min=0, help="A series is read this long after its last image.")] = 10,
    keep_seconds: Annotated[float, typer.Option(min=0, help="Its images wait this long for more of it.")] = 15,
    keep_unfinished_seconds: Annotated[float, typer.Option(min=0, help="Or this long, if it looks cut short.")] = 900,
    max_spool_mib: Annotated[int, typer.Option(min=1, help="Beyond this, new images are refused.")] = 20480,
    tls_cert: Annotated[Path | None, _file("A PEM certificate. HTTP and DICOM then need TLS.")] = None,
    tls_key: Annotated[Path | None, _file("Its key.")] = None,
    tls_ca: Annotated[Path | None, _file("Who signs the certificates of DICOM callers and of the PACS.")] = None,
    plain_dicom: Annotated[bool, typer.Option("--plain-dicom", help="Receive DICOM without TLS all the same.")] = False,
) -> None:
    """Answer scans that come by HTTP or from a PACS."""
    from lungfusion.serving.settings import Caller, Settings
    from lungfusion.serving.state import default_folder

    token = token_file.read_text(errors="replace") if token_file else os.environ.get("LUNGFUSION_TOKEN")
    settings = Settings(
        model=model,
        device=device,
        shadow=shadow,
        poll_seconds=poll_seconds,
        state=state or default_folder(port),
        concurrency=concurrency,
        host=host,
        port=port,
        token=token and token.strip(),
        max_request_bytes=max_request_mib << 20,
        dicom_host=dicom_host or host,
        dicom_port=dicom_port,
        ae_title=ae_title,
        callers=tuple(map(Caller.parse, allow or ())),
        send_to=send_to,
        results=tuple(results.split(",")),
        quiet_seconds=quiet_seconds,
        keep_seconds=keep_seconds,
        keep_unfinished_seconds=keep_unfinished_seconds,
        max_spool_bytes=max_spool_mib << 20,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_ca=tls_ca,
        plain_dicom=plain_dicom,
    )
    from lungfusion.serving.server import serve  # after the settings, so that a refusal does not wait for PyTorch

    serve(settings)


def audit(
    state: Annotated[Path, typer.Argument(help="A server's state folder.")],
    identifier: Annotated[str, typer.Argument(help="A study's or series' UID, or an accession number.")],
) -> None:
    """Print what a server made of a study, as lines of JSON."""
    from lungfusion.serving.audit import look_up
    from lungfusion.serving.state import read_state

    if not (lines := list(look_up(read_state(state), identifier))):
        fail([f"{state}: has no line for that identifier; give a study's or series' UID, or an accession number"])
    for line in lines:
        print(json.dumps(line))


COMMANDS = (serve, audit)
