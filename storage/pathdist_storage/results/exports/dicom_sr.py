"""Microcalcification clusters as a DICOM structured report (TID 1500) on their mammogram."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import highdicom as hd
import numpy as np
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from pathdist_storage.results.exports import _derived

_SERIES_NUMBER = 9001
_MAMMOGRAPHY = Code("71651007", "SCT", "Mammography")
_CLUSTER = Code("129769006", "SCT", "Calcification Cluster")
_COUNT = Code("111038", "DCM", "Number of calcifications")
_SCORE = Code("score", "99PATHDIST", "Cluster score")
_CLUSTERS = Code("clusters", "99PATHDIST", "Number of calcification clusters")
_STATUS = Code("status", "99PATHDIST", "Status of the answer")
_OK = Code("ok", "99PATHDIST", "ok")
_FLAGGED = Code("flagged", "99PATHDIST", "flagged")


class Cluster(NamedTuple):
    """A circle in pixels, where the first pixel's centre is (0, 0)."""

    x: float
    y: float
    radius: float
    calcifications: int
    score: float


def clusters_sr(
    source: bytes, clusters: Sequence[Cluster], *, spacing_mm: float, model: str, flag: str = ""
) -> bytes:
    """Return a report with one circle for each cluster in the DICOM image ``source``, and their number.

    ``source`` may end after its header. ``model`` is the model's digest. ``flag`` is why the
    answer is not to be trusted, if it is not.
    """
    image = _derived.source_header(source)
    circles = [tuple(map(float, one)) for one in clusters]
    content = repr((image.SOPInstanceUID, model, spacing_mm, circles, flag))
    with _derived.exporting():
        algorithm = hd.sr.AlgorithmIdentification(
            _derived.MANUFACTURER, _derived.SOFTWARE_VERSION, [f"model {model}"]
        )
        groups: list[Any] = [
            hd.sr.MeasurementsAndQualitativeEvaluations(
                hd.sr.TrackingIdentifier(_derived.uid(content, "image"), "Whole image"),
                algorithm_id=algorithm,
                measurements=[hd.sr.Measurement(_CLUSTERS, len(clusters), codes.UCUM.NoUnits)],
                qualitative_evaluations=[hd.sr.QualitativeEvaluation(_STATUS, _FLAGGED if flag else _OK)],
                source_images=[hd.sr.SourceImageForMeasurementGroup.from_source_image(image)],
            )
        ]
        if flag:
            why = hd.sr.TextContentItem(codes.DCM.Comment, flag, hd.sr.RelationshipTypeValues.CONTAINS)
            groups[0][0].ContentSequence.append(why)
        for number, cluster in enumerate(clusters, 1):
            x, y = cluster.x + 0.5, cluster.y + 0.5  # DICOM counts from the first pixel's corner
            # The second point is on the circle, and must be on the image too.
            edge = x + cluster.radius if x + cluster.radius <= image.Columns else x - cluster.radius
            circle = np.array([[x, y], [edge, y]])
            groups.append(
                hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
                    hd.sr.TrackingIdentifier(_derived.uid(content, str(number)), f"Cluster {number}"),
                    hd.sr.ImageRegion("CIRCLE", circle, hd.sr.SourceImageForRegion.from_source_image(image)),
                    finding_type=_CLUSTER,
                    algorithm_id=algorithm,
                    measurements=[
                        hd.sr.Measurement(_COUNT, int(cluster.calcifications), codes.UCUM.NoUnits),
                        hd.sr.Measurement(_SCORE, round(float(cluster.score), 4), codes.UCUM.NoUnits),
                        hd.sr.Measurement(
                            codes.SCT.Diameter,
                            round(float(2 * cluster.radius * spacing_mm), 2),
                            codes.UCUM.Millimeter,
                        ),
                    ],
                )
            )
        device = hd.sr.DeviceObserverIdentifyingAttributes(_derived.uid("", "device"), _derived.MANUFACTURER)
        observer = hd.sr.ObservationContext(
            observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device)
        )
        report = hd.sr.MeasurementReport(
            observer, _MAMMOGRAPHY, groups, title=codes.DCM.ImagingMeasurementReport
        )
        identity = _derived.identity(content, "clusters, flagged" if flag else "clusters", _SERIES_NUMBER)
        document = hd.sr.ComprehensiveSR([image], report, is_complete=True, **identity)
        scheme = hd.coding_schemes.CodingSchemeIdentificationItem(_SCORE.scheme_designator, name="pathdist")
        document.CodingSchemeIdentificationSequence = [scheme]
        return _derived.encoded(document, image)
