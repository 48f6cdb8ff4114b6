from pathdist_jobs.workflow.patients import patient_groups
from pathdist_storage.sources.source import Source
from pathdist_storage.tables.manifest import Case


def groups(*pairs):
    return patient_groups(
        [Case("", (), patient, source=Source(digest, ())) for patient, digest in pairs]
    ).tolist()


def test_patients_who_share_an_image_are_one_group_in_any_order():
    pairs = [("A", "5"), ("A", "3"), ("B", "4"), ("C", "7"), ("C", "5"), ("D", "7"), ("D", "8")]
    assert groups(*pairs) == ["3", "3", "4", "3", "3", "3", "3"]
    assert groups(*pairs[::-1]) == groups(*pairs)[::-1]
