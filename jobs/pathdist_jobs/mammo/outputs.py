"""What was found in each case: its answer, and the Dataset and tables of all of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pathdist.mammo.marks import mm_to_pixels
from pathdist_jobs.mammo.report import FINDING, NEAR_MISS, cluster_text
from pathdist_jobs.mammo.stages.detection import CLOSE_SCORE, Detections
from pathdist_jobs.workflow import Answer, Outputs, Sheet
from pathdist_storage.encoding.schema import Array, variable
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.manifest import Case
from pathdist_storage.tables.marks import MADE_AT

SPOTS_LISTED = 100
LISTED_BELOW_THRESHOLD = 1.5
PLAUSIBLE_CLUSTERS = 15
CLUSTER_FIELDS = ("x", "y", "radius", "calcifications", "score")
VARIABLES = {
    "clusters": variable("image", "float32", "clusters at the operating point; NaN if not answered"),
    "score": variable("image", "float32", "the highest threshold at which the image has a cluster"),
    "pixel_mm": variable("image axis", "float64", "size of a pixel at the breast", "mm"),
    "spacing_source": variable("image", "str", "what gave the pixel size"),
    "threshold": variable("", "float64", "the score of the operating point"),
    "patient_clusters": variable("subject", "int32", "clusters in the patient's answered images"),
    "cluster_image": variable("cluster", "str", "the image that the cluster is in"),
    "cluster_x": variable("cluster", "float32", "column of the cluster's middle", "pixels"),
    "cluster_y": variable("cluster", "float32", "row of the cluster's middle", "pixels"),
    "cluster_radius": variable("cluster", "float32", "radius of a circle round it", "pixels"),
    "cluster_calcifications": variable("cluster", "int32", "its spots at the operating point"),
    "cluster_score": variable("cluster", "float32", "the highest threshold at which it is a cluster"),
    "spot_image": variable("spot", "str", "the image that the possible calcification is in"),
    "spot_x": variable("spot", "float32", "its column", "pixels"),
    "spot_y": variable("spot", "float32", "its row", "pixels"),
    "spot_score": variable("spot", "float32", "its score"),
    "spot_clustered": variable("spot", "bool", "whether it is in a cluster at the operating point"),
}


def answer_for(case: Case, result: Result, detected: Detections | None, threshold: float) -> Answer:
    if not detected:
        return Answer(case, result)
    count = len(detected.clusters)
    crowded = f"{count} clusters: calcified vessels, or an image unlike those that the model learnt from"
    return Answer(
        case,
        result,
        flag=detected.warning or (crowded if count > PLAUSIBLE_CLUSTERS else ""),
        decisions={"clusters": count},
        places=clusters_in_pixels(detected).round(1).tolist(),
        found=[FINDING] if count else [],
        details=[
            *map(cluster_text, detected.clusters),
            *(f"{NEAR_MISS}: {cluster_text(miss)}" for miss in detected.near_miss),
        ],
        uncertainty=max(0, 1 - abs(detected.score - threshold) / (2 * CLOSE_SCORE)),
    )


def clusters_in_pixels(detected: Detections) -> Array:
    """Return each cluster's x, y and radius."""
    found, pixel_mm = detected.clusters, detected.pixel_mm
    return np.column_stack([mm_to_pixels(found[:, :2], pixel_mm), found[:, 2] / pixel_mm.min()])


def outputs_for(cases: Sequence[Case], detections: Sequence[Detections | None], threshold: float) -> Outputs:
    """Return the tables of clusters, calcifications and patients, in the pixels of each image."""
    clusters, spots = [np.empty((0, 6))], [np.empty((0, 5))]
    patients = defaultdict(list)
    for row, (case, detected) in enumerate(zip(cases, detections, strict=True)):
        if not detected:
            continue
        found, pixel_mm = detected.clusters, detected.pixel_mm
        clusters.append(
            np.column_stack([np.full(len(found), row), clusters_in_pixels(detected), found[:, 3:]])
        )
        listed = slice(
            max(SPOTS_LISTED, np.count_nonzero(detected.scores >= threshold - LISTED_BELOW_THRESHOLD))
        )
        xy, scores = mm_to_pixels(detected.xy_mm[listed], pixel_mm), detected.scores[listed]
        spots.append(
            np.column_stack([np.full(len(xy), row), xy, scores, detected.cluster_of_spot[listed] >= 0])
        )
        if case.patient:
            patients[case.patient].append(detected)
    cluster, spot = np.vstack(clusters), np.vstack(spots)
    images = np.array([case.image for case in cases], np.dtypes.StringDType())
    counts = [sum(len(detected.clusters) for detected in own) for own in patients.values()]
    values = {
        "clusters": [len(detected.clusters) if detected else np.nan for detected in detections],
        "score": [detected.score if detected else np.nan for detected in detections],
        "pixel_mm": [detected.pixel_mm if detected else (np.nan, np.nan) for detected in detections],
        "spacing_source": [detected.spacing_source if detected else "" for detected in detections],
        "threshold": threshold,
        "patient_clusters": counts,
        "cluster_image": images[cluster[:, 0].astype(np.intp)],
        **{f"cluster_{name}": cluster[:, 1 + column] for column, name in enumerate(CLUSTER_FIELDS)},
        "spot_image": images[spot[:, 0].astype(np.intp)],
        **{
            f"spot_{name}": spot[:, 1 + column]
            for column, name in enumerate(("x", "y", "score", "clustered"))
        },
    }

    def cluster_rows() -> Iterator[tuple[Any, ...]]:
        for row, x, y, radius, count, score in cluster.tolist():
            case = cases[int(row)]
            yield (
                case.image,
                case.patient,
                round(x, 1),
                round(y, 1),
                round(radius, 1),
                int(count),
                round(score, 4),
            )

    def spot_rows(table: Any) -> Iterator[tuple[Any, ...]]:
        names = images[table[:, 0].astype(np.intp)].tolist()
        return zip(names, *table[:, 1:3].round(1).T.tolist(), table[:, 3].round(4).tolist(), strict=True)

    patient_rows = [
        (patient, len(own), count, round(best, 4) if best > -np.inf else None)
        for (patient, own), count in zip(patients.items(), counts, strict=True)
        for best in [max(detected.score for detected in own)]
    ]
    return Outputs(
        declared_dataset(VARIABLES, values, subject=np.array(list(patients), object), axis=["x", "y"]),
        sheets={
            "results.csv": Sheet(("image", "patient", *CLUSTER_FIELDS), cluster_rows()),
            "calcifications.csv": Sheet(("image", "x", "y", "score"), spot_rows(spot)),
            "marks.csv": Sheet(
                ("image", "x", "y", "radius", *MADE_AT),
                ((image, x, y, None, x, y) for image, x, y, _ in spot_rows(spot[spot[:, 4] > 0])),
            ),
            "patients.csv": Sheet(("patient", "images", "clusters", "score"), patient_rows),
        },
    )
