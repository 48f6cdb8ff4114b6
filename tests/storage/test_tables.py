import csv
import io
import string

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pathdist.errors import RefusedError
from pathdist_storage.tables import delimited, table
from pathdist_storage.tables.table import csv_bytes, read_table

HEADER = ["image", "patient", "report"]
ROWS = [["a 1.jpg", "007", '表皮角化过度，棘层肥厚; "focal", mild'], ["b.jpg", "NA", "line one\nline two"]]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def as_text(records, delimiter=",", newline="\n"):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, lineterminator=newline).writerows(records)
    return buffer.getvalue()


def read(folder, content, name="table.csv", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(folder / name, **{"required": ["image"], "known": HEADER} | options)


def cells(table):
    return [list(row.cells.values()) for row in table.rows]


def workbook(*sheets, edit=lambda sheet: None):
    book = openpyxl.Workbook()
    for records in sheets:
        sheet = book.create_sheet()
        for record in records:
            sheet.append(record)
    edit(sheet)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize(("delimiter", "newline"), [(",", "\n"), (";", "\r\n"), ("\t", "\r\n"), ("，", "\n")])
def test_encodings_and_delimiters_read_the_same(tmp_path, encoding, delimiter, newline):
    table = read(tmp_path, as_text([HEADER, *ROWS], delimiter, newline).encode(encoding))
    assert (list(table.columns), cells(table)) == (HEADER, ROWS)


@pytest.mark.parametrize("name", ["table.csv", "table.xlsx"])
def test_title_empty_rows_case_and_spaces_change_only_the_row_numbers(tmp_path, name):
    records = [
        ["Skin images, 2024"],
        [],
        [" Image ", "PATIENT", "Ｒｅｐｏｒｔ"],
        ROWS[0],
        ["", " ", ""],
        ROWS[1],
    ]
    table = read(tmp_path, workbook(records) if name.endswith("xlsx") else as_text(records), name)
    assert (list(table.columns), cells(table)) == (HEADER, ROWS)
    assert [row.number for row in table.rows] == [4, 6]


@pytest.mark.parametrize(
    ("number", "number_format", "expected"),
    [
        (42, "00000;@", "00042"),
        (42, "0000_ ", "0042"),
        (42, '"P0"00000', "P000042"),
        (42, r"000\-000", "000-042"),
        (123456, "00-00", "1234-56"),
        (42, "0.00", "42"),
        (42, '0" px"', "42"),
        (4.5, "000", "4.5"),
    ],
)
def test_an_id_keeps_its_number_format(tmp_path, number, number_format, expected):
    def edit(sheet):
        sheet["B2"].number_format = number_format

    table = read(tmp_path, workbook([HEADER, ["a", number]], edit=edit), "table.xlsx")
    assert table.rows[0]["patient"] == expected


def test_workbook_cells_read_as_shown(tmp_path):
    def edit(sheet):
        sheet["B2"].number_format = "00000"
        sheet.merge_cells("B2:B3")

    records = [HEADER, ["a", 42, 0.1 + 0.2], ["b"], ["c", 12.0], ["d", 1612345678901234567]]
    table = read(tmp_path, workbook([["Notes"]], records, edit=edit), "table.xlsx")
    assert [row["patient"] for row in table.rows] == ["00042", "00042", "12", "1.61234567890123E+18"]
    assert table.rows[0]["report"] == "0.3"


def test_renamed_and_other_columns(tmp_path):
    text = 'File Name,病理号,Ward,,Ward\na.jpg,="007",3,x,4\n'
    table = read(tmp_path, text, rename={"file_name": "image", "病理号": "patient"})
    assert table.rows[0].cells == {
        "image": "a.jpg",
        "patient": "007",
        "Ward": "3",
        "column 4": "x",
        "Ward (5)": "4",
    }


def test_one_mapping_serves_several_tables_and_a_mistyped_entry_is_refused(tmp_path):
    rename = {"File": "image", "MRN": "patient", "Size": "radius"}
    assert read(tmp_path, "image,patient,MRN\na,Li,7\n", rename=rename).rows[0]["patient"] == "7"
    marks = read(tmp_path, "image,X (px),Size\na,1,2\n", known=["x", "radius"], rename=rename)
    assert marks.columns == ("image", "x", "radius")
    with pytest.raises(RefusedError, match="no column 'MRN' to rename"):
        read(tmp_path, "File,MNR\na,7\n", rename=rename)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "t.csv: the file is empty"),
        ("t.csv", "file,patient\na,b\n", "no column 'image'; its header has 'file', 'patient'"),
        ("t.csv", "image,Image\na,b\n", "row 1: two columns are called 'image'"),
        ("t.csv", "image,report\na,b,c\nd,e\nf,g,h\n", r"(?s)row 2: 3 cells.*row 4: 3 cells"),
        ("t.csv", 'image,report\na,"open\nb,c\n', "row 2: a quoted cell"),
        ("t.csv", "```\nimage\na\n```\nAsk me for more.\n", "row 5: text follows the ```"),
        ("t.csv", "image,report\na,#N/A\n", "row 2: report is #N/A"),
        ("t.xlsx", workbook([HEADER, ["a", "#REF!"]]), "row 2: patient is #REF!"),
        ("t.xlsx", workbook([HEADER], [HEADER]), "the sheets .* all have the columns"),
        ("t.xlsx", workbook([HEADER])[:900], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "workbook",
)
def test_refusals_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(RefusedError, match=message):
        read(tmp_path, content, name)


def test_accents_are_composed_except_in_paths(tmp_path):
    assert cells(read(tmp_path, "image,patient\ne\u0301.jpg,Jose\u0301\n")) == [["e\u0301.jpg", "Jos\u00e9"]]


@pytest.mark.parametrize("spelt", ["AB\xa012", "AB\u202f12", "AB\u300012", "A\u200bB 1\xad2"])
def test_ids_that_look_alike_are_one_patient(tmp_path, spelt):
    assert cells(read(tmp_path, f"image,patient\n{spelt},{spelt}\n")) == [[spelt, "AB 12"]]


def test_any_common_chinese_character_alone_is_read_unless_it_is_also_utf_8():
    pairs = [bytes([first, second]) for first in range(0xB0, 0xD7) for second in range(0xA1, 0xFF)]
    texts = [
        f"image,site\na.jpg,{pair.decode('gb2312')}\n"
        for pair in pairs
        if "\ufffd" in pair.decode(errors="replace")
    ]
    assert len(texts) > 3000
    assert [text for text in texts if delimited.decode(text.encode("gb18030")) != text] == []


def test_a_very_long_cell_is_read_and_the_csv_modules_limit_is_left_alone(tmp_path):
    limit = csv.field_size_limit()
    assert len(read(tmp_path, f"image,report\na,{'x' * (limit + 1)}\n").rows[0]["report"]) == limit + 1
    assert csv.field_size_limit() == limit


def test_a_lone_column_is_not_split_at_a_mark_that_every_row_has(tmp_path):
    assert cells(read(tmp_path, "image\n背部，1.jpg\n手臂，2.jpg\n")) == [["背部，1.jpg"], ["手臂，2.jpg"]]


def test_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_BYTES", 10)
    with pytest.raises(RefusedError, match="over the limit"):
        read(tmp_path, as_text([HEADER, *ROWS]))


@pytest.mark.parametrize(
    ("delimiter", "texts", "numbers"),
    [
        (
            ";",
            ["0,05", "1,234", "-3", "1.234,5", "1 234", "１２", ""],
            [0.05, 1.234, -3, 1234.5, 1234, 12, None],
        ),
        (",", ["1.234", "1e-2", "1,234.5", "0,125"], None),
        (",", ["1.234", "1e-2", "1,234.5", "0.125"], [1.234, 0.01, 1234.5, 0.125]),
        (",", ["1,234", "12"], None),
        (";", ["1.234", "12"], None),
        (",", ["nan"], None),
        (",", ["1e999"], None),
        (",", ["1_0"], None),
    ],
)
def test_numbers_are_read_or_refused_but_never_guessed(tmp_path, delimiter, texts, numbers):
    table = read(tmp_path, as_text([["image", "x"], *(["a", text] for text in texts)], delimiter))
    values = [table.number(row, "x") for row in table.rows]
    if numbers is None:
        with pytest.raises(RefusedError, match=r"table\.csv, row 2: x "):
            table.check()
    else:
        table.check()
        assert values == numbers


def test_formulas_are_written_as_text_and_negative_numbers_as_numbers():
    data = csv_bytes(["=a"], [["=1+1"], ["@x"], ["-1+1"], [" +cmd"], [-1.5], ["-2"], [None], [float("nan")]])
    assert data.startswith(b"\xef\xbb\xbf")
    written = [record[0] for record in csv.reader(io.StringIO(data.decode("utf-8-sig")))]
    assert written == ["'=a", "'=1+1", "'@x", "'-1+1", "' +cmd", "-1.5", "-2", "", ""]


texts = st.text(string.ascii_letters + string.digits + "=+-@'\",;\t\n |\\<>é角化，；", max_size=12).map(
    str.strip
)
records = st.lists(st.tuples(texts.filter(bool), texts, texts).map(list), min_size=1, max_size=6)


@seeded
@given(records)
def test_what_we_write_reads_back(tmp_path_factory, rows):
    assert cells(read(tmp_path_factory.getbasetemp(), csv_bytes(HEADER, rows))) == rows


@seeded
@given(st.binary(max_size=60) | st.text(max_size=60).map(lambda text: f"image,x\n{text}".encode()))
def test_any_bytes_are_read_or_refused(tmp_path_factory, data):
    try:
        assert "image" in read(tmp_path_factory.getbasetemp(), data).columns
    except RefusedError as error:
        assert "table.csv" in str(error)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("张伟", "gb18030"),
        ("角囊肿", "gb18030"),
        ("𠮷田病理", "gb18030"),
        ("女", "gb18030"),
        ("疮", "gb18030"),
        ("Größe", "cp1252"),
        ("lesão e ação", "cp1252"),
        ("µ", "utf-8"),
        ("Müller", "cp1252"),
        ("5µm", "cp1252"),
    ],
)
def test_one_word_among_many_ascii_rows_is_read_rightly(tmp_path, word, encoding):
    rows = [f"images/{number}.jpg,{'acanthosis' if number else word}" for number in range(40)]
    (tmp_path / "a.csv").write_text("\n".join(["image,note", *rows]), encoding)
    assert read_table(tmp_path / "a.csv", required=["image"]).rows[0]["note"] == word


@pytest.mark.parametrize(
    "text",
    [
        "image,patient\na.jpg,1\nTotal,1\n",
        "image,patient\na.jpg,1\n\n,TOTAL: 1 image\n",
        "image,patient\na.jpg,1\n合计：,1例\n",
        "Here it is:\n```csv\nimage,patient\na.jpg,1\n```\n",
        "| image | patient |\n|:---|---|\n| a.jpg | 1 |\n",
    ],
)
def test_totals_and_markdown_are_not_rows(tmp_path, text):
    assert cells(read(tmp_path, text)) == [["a.jpg", "1"]]


def test_a_row_that_only_looks_like_a_total_is_kept(tmp_path):
    assert len(read(tmp_path, "patient,image\nTotal,1.jpg\n").rows) == 1
    assert len(read(tmp_path, "image,patient\ntotal.jpg,1\n").rows) == 1


def test_a_small_file_of_very_many_cells_is_refused(tmp_path):
    text = "image," + ",".join(f"c{number}" for number in range(8000)) + "\na" * 8000
    with pytest.raises(RefusedError, match="8,000 rows of 8,001 columns are over the limit"):
        read(tmp_path, text)


@pytest.mark.parametrize("row", ["a,b,c\n", '"a",b,c\n'])
def test_a_table_of_too_many_cells_is_refused(tmp_path, monkeypatch, row):
    monkeypatch.setattr("pathdist_storage.tables.table.MAX_CELLS", 30)
    assert len(read(tmp_path, (",".join(HEADER) + "\n" + row * 10).encode()).rows) == 10
    with pytest.raises(RefusedError, match="over the limit of 30 cells"):
        read(tmp_path, (",".join(HEADER) + "\n" + row * 20).encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030"])
@pytest.mark.parametrize("row", ['"角,\n""b""",c,d\r\n', "a\n"])
def test_too_many_cells_are_counted_without_reading_the_table_into_memory(
    tmp_path, monkeypatch, row, encoding
):
    rows = 200_000
    data = (",".join(HEADER) + "\n" + row * rows + "\n" * 1000).encode(encoding)
    monkeypatch.setattr(table, "MAX_CELLS", 3 * rows)
    assert len(read(tmp_path, data).rows) == rows
    monkeypatch.setattr(table, "MAX_CELLS", 3 * rows - 30)
    monkeypatch.setattr("pathlib.Path.read_bytes", lambda _: pytest.fail("it was read whole"))
    with pytest.raises(RefusedError, match=r"table\.csv: it is over the limit"):
        read(tmp_path, data)
