"""The command that runs a model as a service."""

from typing import Annotated

import typer

from lungfusion.cli.options import Model
from lungfusion.locations import DEFAULT_MODEL


def serve(
    model: Model = DEFAULT_MODEL,
    port: Annotated[int, typer.Option("--port", "-p", min=1, max=65535)] = 5001,
    host: Annotated[str, typer.Option(help="There is no authentication: put a proxy before any other.")] = "127.0.0.1",
    max_request_mib: Annotated[int, typer.Option(min=1, help="Larger requests get 413.")] = 768,
    concurrency: Annotated[int, typer.Option(min=1, help="Requests worked on at once; others wait.")] = 2,
) -> None:
    """Answer POST /invocations with a scan's findings."""
    from lungfusion.serving.server import serve

    serve(model, host=host, port=port, max_request_mib=max_request_mib, concurrency=concurrency)


COMMANDS = (serve,)
