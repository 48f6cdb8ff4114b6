import csv
import io
import unicodedata

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pathdist.errors import RefusedError
from pathdist_storage.tables.manifest import Layout, read_input

LAYOUT = Layout((".jpg",), columns=("report",))
FILES = ["images/a.jpg", "images/左前臂皮肤活检的第二张切片 2.JPG", "images/sub/é.jpg"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manifests") / "Study"
    for name in (*FILES, "images/notes.pdf", "twins/x.jpg", "twins/X.jpg"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def read(study, text, **options):
    (study / "list.csv").write_text(text, "utf-8")
    manifest = read_input(study / "list.csv", LAYOUT, **options)
    manifest.check()
    return manifest


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        (r"images\a.jpg", FILES[0]),
        (r".\images\a.jpg", FILES[0]),
        (r"IMAGES\A.JPG", FILES[0]),
        (r"D:\work\study\images\a.jpg", FILES[0]),
        (r'"""\\server\share\Study\images\a.jpg"""', FILES[0]),
        (unicodedata.normalize("NFD", FILES[2]), FILES[2]),
        ("twins/X.JPG", "twins/X.JPG"),
        ("nowhere/at/all.jpg", "nowhere/at/all.jpg"),
    ],
)
def test_paths_as_windows_and_macos_write_them(study, cell, file):
    (case,) = read(study, f"image\n{cell}\n").cases
    assert case.files == (str(study / file),)


def test_a_folder_row_gives_each_image_its_patient(study):
    cases = read(study, "image,patient\nimages\\,007\n").cases
    assert [(case.image, case.patient) for case in cases] == [(name, "007") for name in sorted(FILES)]


def test_every_problem_is_reported_at_once(study):
    rows = [
        "images/a.jpg,1.6E+15",
        "IMAGES/a.jpg,2E+15",
        ",p",
        r"C:\other\a.jpg,p",
        "b.jpg,",
        "ftp://c.jpg,p",
    ]
    with pytest.raises(RefusedError) as refusal:
        read(study, "\n".join(["image,patient", *rows]), required=["patient"])
    causes = [
        "lost digits",
        "lost digits",
        "already in row 2",
        "image is empty",
        "Windows",
        "patient is empty",
        "s3",
    ]
    for line, row, cause in zip(str(refusal.value).splitlines(), (2, 3, 3, 4, 5, 6, 7), causes, strict=True):
        assert f"list.csv, row {row}: " in line
        assert cause in line


def test_columns_are_mapped_and_others_carried(study):
    manifest = read(
        study, "File,MRN,Ward\nimages/a.jpg,0042,3\n", columns={"file": "image", "mrn": "patient"}
    )
    assert (manifest.cases[0].patient, manifest.carried) == ("0042", ["Ward"])


ids = st.from_regex(r"0{0,3}[0-9]{1,18}|NA|nan|None|1E5|[0-9]\.[0-9]0|P-[0-9]", fullmatch=True)
reports = st.sampled_from(["", '表皮角化过度，棘层肥厚; "未见", 角化不全。', "Acanthosis;\nno atypia, 2 mm"])


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(
    st.lists(st.tuples(ids, reports), min_size=3, max_size=3),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gb18030", "xlsx"]),
    st.sampled_from(",;\t"),
    st.sampled_from([str, str.upper, " {} ".format]),
    st.sampled_from([[], [["皮肤活检 skin biopsies, 2024"], []]]),
    st.permutations(range(3)),
    st.sampled_from("/\\"),
)
def test_any_way_of_saving_gives_the_same_cases(
    study, cells, saved_as, delimiter, spelt, title, order, slash
):
    body = [[f" {name.replace('/', slash)}", *row] for name, row in zip(FILES, cells, strict=True)]
    rows = [[spelt(name) for name in ("image", "patient", "report")], body[0], ["", "", ""], *body[1:]]
    rows = title + [[row[column] for column in order] for row in rows]
    path = study / ("list.xlsx" if saved_as == "xlsx" else "list.csv")
    if saved_as == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        csv.writer(buffer := io.StringIO(), delimiter=delimiter).writerows(rows)
        path.write_bytes(buffer.getvalue().encode(saved_as))
    manifest = read_input(path, LAYOUT, required=["patient"])
    manifest.check()
    assert [(case.files[0], case.patient, case.row["report"]) for case in manifest.cases] == [
        (str(study / name), *row) for name, row in zip(FILES, cells, strict=True)
    ]
