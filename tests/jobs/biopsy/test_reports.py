import csv

import numpy as np
import openpyxl
import pytest

from pathdist.errors import RefusedError, RunFailedError
from pathdist.reports import find_terms
from pathdist_jobs import biopsy
from pathdist_jobs.biopsy.inputs import LAYOUT
from pathdist_jobs.biopsy.terms import read_terms
from pathdist_jobs.runtime.cluster import Cluster
from pathdist_jobs.runtime.executor import Executor
from pathdist_jobs.runtime.options import RunOptions
from pathdist_jobs.workflow import RunRecord, read_manifest
from pathdist_jobs.workflow.forgetting import forget, restore
from pathdist_storage.store.shards import Shard
from pathdist_storage.store.store import Store
from pathdist_storage.tables.vocabulary import read_vocabulary
from tests.support import rows_of

COLUMNS = ["image", "patient", "accession", "part", "report"]
TWO_PARTS = "DIAGNOSIS:\nA. Caecum: Adenoma.\nB. Rectum: Adenocarcinoma. No adenoma."


def write(path, *rows, encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows(rows)
    return path


def known_terms(tmp_path, options, *rows):
    chosen = RunOptions(**options)
    with Cluster(chosen) as cluster:
        executor = Executor(chosen, cluster)
        manifest = read_manifest(executor, write(tmp_path / "in.csv", COLUMNS, *rows), LAYOUT)
        known = read_terms(executor, RunRecord("biopsy", "train"), manifest, "colorectal")
    found = {key: {f.term: f.status for f in findings} for key, findings in known.findings.items()}
    return found, known.specimens


def test_a_specimen_is_an_accession_and_a_part(tmp_path, options):
    found, specimens = known_terms(
        tmp_path,
        options,
        ("a1.png", "p", "S1", "A", TWO_PARTS),
        ("a2.png", "p", "s1", "a2", ""),
        ("b.png", "p", "S1", "2", ""),
        ("c.png", "p", "S1", "C", TWO_PARTS),
        ("later.png", "p", "S2", "", TWO_PARTS),
        ("x.png", "q", "S3", "A", "Adenoma."),
        ("y.png", "q", "S3", "B", "Adenoma."),
        ("blank.png", "q", "S4", "", ""),
    )
    assert found["a1.png"] == found["a2.png"] == {"adenoma": "present"}
    assert found["b.png"] == {"adenocarcinoma": "present", "adenoma": "negated"}
    assert found["later.png"] == {"adenocarcinoma": "present", "adenoma": "present"}
    assert found.keys() == specimens.keys() and not {"c.png", "blank.png"} & found.keys()
    assert specimens["a1.png"] == specimens["a2.png"] and specimens["x.png"] == specimens["y.png"]
    assert len(set(specimens.values())) == 4


def test_images_of_any_part_need_not_show_what_a_named_parts_images_do(tmp_path, options):
    found, _ = known_terms(
        tmp_path, options, ("a.png", "p", "S1", "A", TWO_PARTS), ("any.png", "p", "S1", "", TWO_PARTS)
    )
    assert found == {
        "a.png": {"adenoma": "present"},
        "any.png": {"adenocarcinoma": "present", "adenoma": "uncertain"},
    }


def test_labels_shows_counts_and_evidence_and_reads_a_report_once(tmp_path, options):
    reports = [TWO_PARTS, "Report to follow.", "Mucosa sin adenoma.", "=Adenoma<b>"]
    rows = [(f"{n}.png", f"p{n}", "", "", report) for n, report in enumerate(reports)]
    manifest, out = write(tmp_path / "in.csv", COLUMNS, *rows), tmp_path / "out"
    results = biopsy.labels(manifest, out, vocabulary="colorectal", **options)
    np.testing.assert_array_equal(results.truth.sel(term="adenoma"), [1, np.nan, np.nan, 1])
    assert "no findings" in results.reason.values[1] and "language" in results.reason.values[2]
    table = [
        (row["evidence"], row["section"]) for row in rows_of(out / "labels.csv") if row["term"] == "adenoma"
    ]
    assert table == [("Caecum: Adenoma.", "diagnosis"), ("'=Adenoma<b>", "")]
    page = (out / "report.html").read_text("utf-8")
    assert "sample: adenoma" in page and "adenoma: present (diagnosis): Caecum: Adenoma." in page
    assert "Adenoma<b>" not in page

    write(manifest, COLUMNS, *rows[:3], ("3.png", "p3", "", "", "No adenoma."))
    counts = biopsy.labels(manifest, out, vocabulary="colorectal", **options).attrs["summary"]["stages"]
    assert (counts["biopsy-reports"]["computed"], counts["biopsy-reports"]["reused"]) == (1, 3)


def test_a_vocabulary_that_matches_few_reports_is_noted_with_their_phrases(tmp_path, options):
    reports = ["Chronic gastritis."] * 3 + ["Jones sarcoma.", "Acanthosis."]
    manifest = write(
        tmp_path / "in.csv", COLUMNS, *((f"{n}.png", n, "", "", r) for n, r in enumerate(reports))
    )
    (note,) = biopsy.labels(manifest, **options).attrs["summary"]["notes"]
    assert "match no term (4 of 5)" in note and "chronic gastritis" in note and "jones" not in note.lower()
    assert biopsy.labels(manifest, vocabulary="gastric", **options).attrs["summary"]["notes"] == []


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_forgotten_patients_report_is_erased_and_the_others_stay(tmp_path, options, has_ids):
    rows = [("a.png", "stays", "Acanthosis, kept."), ("z.png", "leaves", "Acanthosis, secret.")]
    listed, out = write(tmp_path / "ids.csv", ["image", "patient", "report"], *rows), tmp_path / "out"
    manifest = (
        listed if has_ids else write(tmp_path / "in.csv", ["image", "report"], *(row[::2] for row in rows))
    )

    biopsy.labels(manifest, out, **options)
    assert "secret" in stored_findings(options)
    erased = forget(listed, "leaves", store=options["store"], out=[out])
    assert erased["units"] == 1
    for _ in range(2):
        assert "kept" in stored_findings(options) and "secret" not in stored_findings(options)
        assert not [file for file in out.rglob("*") if file.is_file() and b"secret" in file.read_bytes()]
        assert biopsy.labels(manifest, out, **options).sizes["image"] == 1
    restore(listed, "leaves", store=options["store"], out=[out])
    assert biopsy.labels(manifest, out, **options).sizes["image"] == 2


def stored_findings(options):
    store = Store.open(options["store"])
    shards = [Shard(store.verified(key)) for key in store.contents()]
    return " ".join(shard.value(entry.item, "specimens") for shard in shards for entry in shard.entries)


def listing(tmp_path, patient, folder="."):
    rows = [("a.png", "stays", "Acanthosis, kept."), (f"{folder}/z.png", patient, "Acanthosis, secret.")]
    return write(tmp_path / "in.csv", ["image", "patient", "report"], *rows)


@pytest.mark.parametrize("old_id", ["421", ""])
def test_a_report_is_erased_whatever_id_it_was_read_under(tmp_path, options, old_id):
    out = tmp_path / "out"
    for patient in (old_id, "00421"):
        biopsy.labels(listing(tmp_path, patient), out, **options)
    forget(tmp_path / "in.csv", "00421", store=options["store"], out=[out])
    for _ in range(2):  # an old manifest does not bring it back
        assert "kept" in stored_findings(options) and "secret" not in stored_findings(options)
        assert not [file for file in out.rglob("*") if file.is_file() and b"secret" in file.read_bytes()]
        assert biopsy.labels(listing(tmp_path, old_id), out, **options).sizes["image"] == 1


def test_a_refiled_report_outlasts_the_patient_it_was_misfiled_under(tmp_path, options):
    for patient in ("wrong", "right"):
        biopsy.labels(listing(tmp_path, patient), **options)
    assert forget(tmp_path / "in.csv", "wrong", store=options["store"])["units"] == 1
    assert biopsy.labels(tmp_path / "in.csv", **options).sizes["image"] == 2


def test_a_report_is_not_read_again_when_its_images_move(tmp_path, options):
    biopsy.labels(listing(tmp_path, "p"), **options)
    counts = biopsy.labels(listing(tmp_path, "p", "moved"), **options).attrs["summary"]["stages"]
    assert counts["biopsy-reports"]["reused"] == 2


def test_check_reads_no_report_and_makes_no_store(tmp_path):
    manifest = write(tmp_path / "in.csv", COLUMNS, ("a.png", "p", "", "", "Acanthosis."))
    with pytest.raises(RunFailedError, match="missing"):
        biopsy.check(manifest, store=tmp_path / "store")
    assert not (tmp_path / "store").exists()


def slides(folder, *names):
    for name in names:
        (folder / "slides" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "slides" / name).touch()
    return folder / "slides"


def statuses(row):
    found = find_terms(row["report"], read_vocabulary("colorectal"), part=row["part"])
    return {finding.term: finding.status for finding in found}


def test_link_joins_rows_for_parts_and_addenda_and_lists_the_rest(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ("Lab no", "MRN", "Part", "Type", "Report", "Ward"),
        ("S24/0012", "007", "B", "Addendum", "Levels show adenocarcinoma.", "East"),
        ("S24/0012", "007", "", "Clinical history", "Granuloma", "East"),
        ("S24/0012", "007", "A", "Final", "1. Adenoma\n2. No adenocarcinoma", "East"),
        ("S24/0012", "007", "B", "Final", "No adenocarcinoma.", "East"),
        ("S24/0012", "007", "C", "Final", "Normal.", "East"),
        ("S24/0123", "008", "", "", TWO_PARTS, "=cmd"),
        ("S24/0999", "009", "", "", "Normal.", ""),
        ("", "010", "", "", "Normal.", ""),
    ]:
        book.active.append(row)
    book.active["F7"].data_type = "s"
    book.save(tmp_path / "export.xlsx")
    names = [
        "s24-12-A1 HE.png",
        "2024/S24-0012-b.png",
        "S24-123-2.png",
        "S24-123-D.png",
        "S24-1-A.png",
        "x.png",
    ]
    out = tmp_path / "study/linked.csv"
    linked = biopsy.link(
        tmp_path / "export.xlsx",
        slides(tmp_path, *names),
        out,
        name="{accession}-{part}*",
        columns={"Lab no": "accession", "MRN": "patient"},
    )
    rows = rows_of(out)
    assert [(row["image"], row["patient"], row["accession"], row["part"], row["Ward"]) for row in rows] == [
        ("../slides/2024/S24-0012-b.png", "007", "S24/0012", "b", "East"),
        ("../slides/S24-123-2.png", "008", "S24/0123", "2", "'=cmd"),
        ("../slides/s24-12-A1 HE.png", "007", "S24/0012", "A", "East"),
    ]
    assert list(map(statuses, rows)) == [
        {"adenocarcinoma": "present", "granuloma": "uncertain"},
        {"adenocarcinoma": "present", "adenoma": "negated"},
        {"adenocarcinoma": "negated", "adenoma": "present", "granuloma": "uncertain"},
    ]
    assert [tuple(row.values()) for row in rows_of(out.with_name("linked-unmatched.csv"))] == [
        ("S24-1-A.png", "", "", "", "the export has no such accession"),
        ("S24-123-D.png", "S24/0123", "D", "7", "the report has no such part"),
        ("x.png", "", "", "", "the name does not fit the pattern"),
        ("", "S24/0012", "C", "2", "no image was linked to this part"),
        ("", "S24/0123", "1", "7", "no image was linked to this part"),
        ("", "S24/0999", "", "8", "no image was linked to this accession"),
        ("", "", "", "9", "the row has no accession"),
    ]
    assert (linked["images"], linked["accessions"], len(linked["unmatched"])) == (3, 2, 7)


def test_link_takes_columns_named_after_sections_in_any_encoding(tmp_path):
    rows = [("病理号", "临床诊断", "病理诊断", "补充报告"), ("12", "腺癌", "腺瘤", "可见肉芽肿")]
    export, out = write(tmp_path / "export.csv", *rows, encoding="gb18030"), tmp_path / "linked.csv"
    folder = slides(tmp_path, "P7/0012.png", "P7/00123.png")
    biopsy.link(export, folder, out, name="{patient}/{accession}*", columns={"病理号": "accession"})
    (row,) = rows_of(out)
    assert (row["image"], row["patient"]) == ("slides/P7/0012.png", "P7")
    assert statuses(row) == {"adenocarcinoma": "uncertain", "adenoma": "present", "granuloma": "present"}


def test_link_reads_a_whole_report_that_every_parts_row_repeats(tmp_path):
    export = write(tmp_path / "e.csv", ["accession", "part", "report"], *(("S1", p, TWO_PARTS) for p in "AB"))
    biopsy.link(export, slides(tmp_path, "S1_A.png"), tmp_path / "m.csv", name="{accession}_{part}")
    assert statuses(rows_of(tmp_path / "m.csv")[0]) == {"adenoma": "present"}


def test_link_joins_rows_whose_accessions_differ_in_case_and_separators(tmp_path):
    rows = [["S24-5", "Adenoma."], ["s24 5", "Addendum: No adenoma."], ["S2-45", "Ulcer."], ["-", "Ulcer."]]
    export = write(tmp_path / "e.csv", ["accession", "report"], *rows)
    linked = biopsy.link(export, slides(tmp_path, "S24_5.png"), tmp_path / "m.csv", name="{accession}")
    assert statuses(rows_of(tmp_path / "m.csv")[0]) == {"adenoma": "negated"}
    assert [each["accession"] for each in linked["unmatched"]] == ["S2-45", ""]


def test_link_does_not_guess_between_accessions(tmp_path):
    export = write(tmp_path / "e.csv", ["accession", "report"], ["07", "Adenoma."], ["007", "Ulcer."])
    linked = biopsy.link(export, slides(tmp_path, "7.png", "007.png"), tmp_path / "m.csv", name="{accession}")
    assert [row["report"] for row in rows_of(tmp_path / "m.csv")] == ["Ulcer."]
    assert linked["unmatched"][0]["reason"] == "the name fits several accessions: 07, 007"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "{part}*"}, "needs one {accession}"),
        ({"name": "{accession}-{block}"}, "needs one {accession}"),
        ({"out": "mine.csv"}, "already there"),
        ({"out": "e.csv", "overwrite": True}, "being read"),
        ({"out": "m.xlsx"}, "ends in .csv"),
        ({"folder": "nowhere"}, "no such folder"),
        ({"reports": "two.csv"}, r"two.csv, row 3: .* another patient's in row 2"),
        ({"reports": "mine.csv"}, "mine.csv: no column 'report'"),
        ({"name": "x{accession}"}, "(?s)no image in .* S1.png: the name does not fit"),
    ],
)
def test_link_refuses_and_writes_nothing(tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "e.csv", ["accession", "report"], ["S1", "Adenoma."])
    write(tmp_path / "two.csv", ["accession", "patient", "report"], ["S1", "p", "a"], ["s1", "q", "b"])
    write(tmp_path / "mine.csv", ["accession", "words"], ["S1", "Adenoma."])
    arguments = {
        "reports": "e.csv",
        "folder": slides(tmp_path, "S1.png"),
        "out": "m.csv",
        "name": "{accession}",
    }
    before = {file: file.read_bytes() for file in tmp_path.glob("*.*")}
    with pytest.raises((RefusedError, RunFailedError), match=message):
        biopsy.link(**arguments | change)
    assert {file: file.read_bytes() for file in tmp_path.glob("*.*")} == before


def test_from_an_export_to_a_draft_vocabulary_in_the_shell(tmp_path, shell):
    reports = ["Tubular adenoma."] * 3 + ["Hyperplastic polyp. No adenoma."] * 4
    write(tmp_path / "e.csv", ["accession", "report"], *((f"S{n}", text) for n, text in enumerate(reports)))
    slides(tmp_path, *(f"S{n}.png" for n in range(8)))
    said = shell("biopsy", "link", "e.csv", "slides", "--name", "{accession}", "--out", "m.csv").stderr
    assert "S7.png: the export has no such accession" in said and "7 images have no patient" in said
    shell("biopsy", "vocabulary", "m.csv", "--out", "terms.csv")
    assert [(row["term"], row["patients_with"]) for row in rows_of(tmp_path / "terms.csv")] == [
        ("adenoma", "3"),
        ("hyperplastic polyp", "4"),
        ("tubular adenoma", "3"),
    ]
    assert len(find_terms(reports[0], read_vocabulary(tmp_path / "terms.csv"))) == 2
    assert "already there" in shell("biopsy", "vocabulary", "m.csv", "--out", "terms.csv", status=2).stderr
