"""The limits of a scan, which say what a search of it cannot have seen. Each is a sentence without its full stop."""

from collections.abc import Iterator

from lungfusion.candidates.lungs import Lungs
from lungfusion.scans.scan import Scan

THICK_MM = 3.05
GAP_FACTOR = 1.5
AIRLESS_SHARE = 0.15


def scan_cautions(scan: Scan, lungs: Lungs | None) -> tuple[str, ...]:
    return (*scan.cautions, *_of_slices(scan), *(_of_lungs(lungs) if lungs else ()))


def _of_slices(scan: Scan) -> Iterator[str]:
    thickness, step = scan.thickness_mm, scan.spacing.max()
    if step > GAP_FACTOR * thickness and step > thickness + 1:
        yield f"Slices of {thickness:.3g} mm lie {step:.3g} mm apart, and what lies between them was not seen"
    elif (coarsest := max(thickness, step)) > THICK_MM:
        yield f"Slices are {coarsest:.3g} mm thick, so nodules under {2 * coarsest:.0f} mm may not have been seen"


def _of_lungs(lungs: Lungs) -> Iterator[str]:
    if cut := lungs.cut_faces:
        yield f"The scan shows only part of the chest: the lungs go on past its {' and '.join(cut)}, unseen"
    for side, share in lungs.shares().items():
        if share < AIRLESS_SHARE:
            yield f"There is little or no aerated lung on the {side}, and airless lung is not searched"
