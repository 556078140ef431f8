"""A small chest whose lesions are known, and its labels as other tools write them."""

import json
import subprocess
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pydicom
import SimpleITK
from dicom_files import SERIES, slices_of, write
from pydicom import Dataset
from pydicom.sr.codedict import codes

from lungfusion.datasets.labelled_folder import open_labelled
from lungfusion.scans.scan import Scan

MIDDLE = np.array([30.0, -20.0, -100.0])
LARGE = (MIDDLE + np.array([-12, 0, 0]), np.array([10.5, 8.2, 6.2]))
SMALL = (MIDDLE + np.array([16, 10, 10]), np.array([3.1, 5.2, 3.2]))
THIRD = (MIDDLE + np.array([16, -10, -12]), np.array([4.1, 3.3, 3.2]))
STEPS = {  # in x, y, z, to the next column, row and image
    "ascending": [(0.8, 0, 0), (0, 1, 0), (0, 0, 2)],
    "descending": [(0.8, 0, 0), (0, 1, 0), (0, 0, -2)],
    "prone": [(-0.8, 0, 0), (0, -1, 0), (0, 0, 2)],
    "coronal": [(0.8, 0, 0), (0, 0, -1), (0, 2, 0)],
    "oblique": [(0.768, 0.224, 0), (-0.28, 0.96, 0), (0, 0, 2)],
    "tilted": [(0.8, 0, 0), (0, 0.96, -0.28), (0, 0, 2)],
}
SIZE = np.array([71, 41, 21])  # odd, so that a frame of single bits ends within a byte
FRAME = "1.2.826.0.1.3680043.8.498.7"
DATA = Path("data")


def inside(scan, *lesions):
    points = scan.offsets_from(0)
    return np.any([np.linalg.norm((points - centre) / radii, axis=-1) < 1 for centre, radii in lesions], axis=0)


def chest(geometry="ascending", seed=0):
    affine = np.eye(4)
    affine[:3, :3] = np.transpose(STEPS[geometry])
    affine[:3, 3] = MIDDLE - affine[:3, :3] @ (SIZE // 2)
    scan = Scan(np.full(SIZE[::-1], -850 - seed, np.int16), affine, "chest")
    scan.hu[inside(scan, LARGE, SMALL, THIRD)] = 40
    return scan


def images_of(scan, series=SERIES, frame=FRAME):
    """With all that other tools need of them."""
    images = slices_of(scan, series)
    for each in images:
        each.FrameOfReferenceUID, each.PatientName, each.StudyID, each.SeriesNumber = frame, "A^B", "1", 1
        each.StudyDate, each.StudyTime, each.PatientBirthDate, each.PatientSex = "20200101", "120000", "", ""
        each.AccessionNumber, each.ReferringPhysicianName, each.PositionReferenceIndicator = "", "", ""
    return images


def dicom_chest(geometry="ascending", folder=DATA / "ct"):
    scan = chest(geometry)
    write(images := images_of(scan), folder)
    return scan, images


def itk_image(values, scan):
    image = SimpleITK.GetImageFromArray(values.astype(np.uint8) if values.dtype == bool else values)
    image.SetSpacing(scan.spacing.tolist())
    image.SetDirection((scan.affine[:3, :3] / scan.spacing).ravel().tolist())
    image.SetOrigin(scan.affine[:3, 3].tolist())
    return image


def save_itk(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    SimpleITK.WriteImage(image, str(path))
    return path


def save_nibabel(values, scan, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values.T, np.diag([-1, -1, 1, 1]) @ scan.affine), path)


def save_highdicom(segments, images, path, kind="BINARY", **options):
    """`segments` are masks by name. Those called Lung are coded as an organ."""
    descriptions = [
        highdicom.seg.SegmentDescription(
            number,
            name,
            codes.SCT.AnatomicalStructure if name == "Lung" else codes.SCT.Tissue,
            codes.SCT.Lung if name == "Lung" else codes.SCT.Tissue,
            "MANUAL",
        )
        for number, name in enumerate(segments, start=1)
    ]
    pixels = np.stack(list(segments.values()), axis=-1)
    maker = {"manufacturer": "a viewer", "manufacturer_model_name": "a", "software_versions": "1"}
    segmentation = highdicom.seg.Segmentation(
        images,
        pixels,
        kind,
        descriptions,
        highdicom.UID(),
        2,
        highdicom.UID(),
        1,
        **maker,
        device_serial_number="1",
        **options,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    segmentation.save_as(path)


def save_dcmqi(values, scan, series, path):
    def code(value, meaning):
        return {"CodeValue": value, "CodingSchemeDesignator": "SCT", "CodeMeaning": meaning}

    segment = {
        "SegmentAlgorithmType": "MANUAL",
        "SegmentedPropertyCategoryCodeSequence": code("49755003", "Morphologically Altered Structure"),
        "SegmentedPropertyTypeCodeSequence": code("27925004", "Nodule"),
        "recommendedDisplayRGBValue": [200, 0, 0],
    }
    segments = [segment | {"labelID": int(value), "SegmentLabel": f"A{value}"} for value in np.unique(values)[1:]]
    about = {"ContentCreatorName": "R", "SeriesDescription": "S", "SeriesNumber": "3", "InstanceNumber": "1"}
    Path("segments.json").write_text(json.dumps(about | {"segmentAttributes": [segments]}))
    image = save_itk(itk_image(values.astype(np.int16), scan), Path("segments.nrrd"))
    inputs = ["--inputImageList", image, "--inputDICOMDirectory", series, "--inputMetadata", "segments.json"]
    subprocess.run(["itkimage2segimage", *inputs, "--outputDICOM", path], check=True, capture_output=True)


def save_plastimatch(regions, scan, series, path):
    for name, mask in regions.items():
        save_itk(itk_image(mask, scan), Path("regions", f"{name}.nrrd"))
    options = ["--input-prefix", "regions", "--referenced-ct", series, "--output-dicom", "converted"]
    subprocess.run(["plastimatch", "convert", *options], check=True, capture_output=True)
    next(Path("converted").glob("rtss*")).rename(path)


def save_contours(regions, path, frame=FRAME):
    """`regions` are lists of closed contours by name. Only its frame of reference says which scan is meant."""

    def item(**fields):
        (each := Dataset()).update(fields)
        return each

    def contour(points):
        kind = "POINT" if len(points) == 1 else "CLOSED_PLANAR"
        return item(
            ContourGeometricType=kind, NumberOfContourPoints=len(points), ContourData=[f"{x:.2f}" for x in points.flat]
        )

    numbered = list(enumerate(regions, start=1))
    whole = item(
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        SOPInstanceUID=highdicom.UID(),
        SeriesInstanceUID=highdicom.UID(),
        Modality="RTSTRUCT",
        StructureSetROISequence=[
            item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=frame) for n, name in numbered
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=n, ContourSequence=list(map(contour, regions[name]))) for n, name in numbered
        ],
        RTROIObservationsSequence=[item(ReferencedROINumber=n) for n, _ in numbered],
    )
    whole.save_as(path, implicit_vr=True, little_endian=True, enforce_file_format=True)


def save_markups(path, *markups):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"@schema": "markups-schema-v1.0.3.json#", "markups": markups}))


def markup(kind, points, system="LPS", **fields):
    placed = [
        {"label": f"F-{n}", "position": list(point), "positionStatus": "defined"} for n, point in enumerate(points)
    ]
    return {"type": kind, "coordinateSystem": system, "coordinateUnits": "mm", "controlPoints": placed, **fields}


def places(points):
    """In whole hundredths of a millimetre."""
    return {tuple(point) for point in np.rint(100 * points + 0.123).astype(int).tolist()}


def truth(scan, *lesions):
    return sorted((places(scan.offsets_from(0)[inside(scan, lesion)]) for lesion in lesions), key=len, reverse=True)


def opened(**options):
    """The store, and its lesions from the largest down."""
    with open_labelled(DATA, **options) as store:
        lesions = [store.lesion(row) for row in store.lesions.index]
    return store, sorted(lesions, key=lambda lesion: -lesion.diameter_mm)


def outlines():
    return [places(lesion.points) for lesion in opened()[1]]
