"""Arguments that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class BundleName(StrEnum):
    msh_cnn = "msh_cnn"
    mfmpf = "mfmpf"
    lesion_seg = "lesion_seg"


MODEL_HELP = "msh_cnn or mfmpf (shipped weights), a package's folder, or a URI such as models:/msh_cnn@champion."
Model = Annotated[str, typer.Option("--model", "-m", help=MODEL_HELP)]
Scans = Annotated[
    list[Path], typer.Argument(help="Folders, zip or tar files, or .mhd, .mha, .nii, .nii.gz or .nrrd files.")
]
OutputFolder = Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")]
Workers = Annotated[
    int | None, typer.Option(min=1, envvar="LUNGFUSION_WORKERS", help="Local processes; by default, to suit the cores.")
]
Device = Annotated[
    str,
    typer.Option(envvar="LUNGFUSION_DEVICE", help="auto (a GPU if there is one), cpu, cuda, or one such as cuda:1."),
]
RayAddress = Annotated[
    str | None, typer.Option(envvar="LUNGFUSION_RAY_ADDRESS", help="Use this Ray cluster; it must see the same files.")
]
