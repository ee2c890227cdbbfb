"""Files as people really save them give the answers of clean ones, or a message that names the cause."""

import gzip
import json

import pandas as pd
import pytest
from helpers import EXPECTED, LEAF, TOP, TREE_YAML, table, write
from hypothesis import given
from hypothesis import strategies as st

import jointwise as jw
from jointwise.app.files.answers import guarded, unguarded
from jointwise.base.errors import InputError
from jointwise.base.tabular.opening import open_sheet

HEADER, FIRST, SECOND = LEAF.splitlines()


def habits(text):
    """The same table, saved in other ways."""
    header, *rows = text.splitlines()
    gap = "," * header.count(",")
    yield "\ufeff" + text.replace(",", ";").replace("0.", "0,").replace("\n", "\r\n")
    yield text.replace(",", "\t")
    yield text.replace("\n", "\r")
    yield text.replace("\n", "\r\n", 2)
    yield "sep=;\n" + text.replace(",", ";")
    yield "Exported today\n\n" + text.rstrip()
    yield f"A title{gap}\n{gap}\n{text}{gap}\n{gap}\n"
    yield "\n".join([header, "  ", *rows, "", ""])
    yield text.replace("\n", ",\n")
    yield "\n".join([header, *(row + "," for row in rows)])
    yield "\n".join([header.upper().replace(",", " , "), *(row.replace(",", ", ") for row in rows)])
    yield "\n".join(["," + header, *(f"{at},{row}" for at, row in enumerate(rows))])
    yield "\n".join(["Unnamed: 0," + header, *(f"{at},{row}" for at, row in enumerate(rows))])
    yield "\n".join(",".join(f'"{cell}"' for cell in row.split(",")) for row in (header, *rows))
    yield "\n".join(",".join(row.split(",")[::-1]) for row in (header, *rows[::-1]))


@pytest.mark.parametrize("habit", range(len(list(habits(LEAF)))))
def test_every_kind_of_table_as_people_save_it(cli, tmp_path, habit):
    clean = {
        "leaf_csv": LEAF,
        "gold_csv": "id,top,leaf\n007,plant,oak\nNA,animal,cat\n",
        "edges_csv": "parent,child\nanimal,cat\nanimal,dog\nplant,oak\n",
        "costs_csv": "label,cost\ndog,0.5\noak,0.25\n",
    }
    schema = (
        "version: 1\nhierarchy: {levels: [top, leaf], edges: edges.csv}\ntables: {costs: costs.csv}\n"
        "rules: [{for: r in costs, then: leaf != r.label, penalty: float(r.cost)}]"
    )
    results = []
    for name, files in (("clean", clean), ("saved", {k: list(habits(text))[habit] for k, text in clean.items()})):
        folder = write(tmp_path / name, schema_yaml=schema, top_csv=TOP, **files)
        results.append([cli(command, folder / "schema.yaml", folder) for command in ("decode", "evaluate")])
    assert results[1] == results[0]
    assert table(results[0][0][1]) == EXPECTED
    assert "-1.38943" in results[0][0][1]  # ln 0.32, less the penalty for oak


@pytest.mark.parametrize(
    "leaf",
    [
        "id,cat,dog,oak\n007,15%,5 %,80\xa0%\nNA,20%,70%,10%\n",
        'id,text,cat,dog,oak\n007,"two\nlines, ""quoted""",0.15,0.05,0.8\nNA,id,0.2,0.7,0.1\n',
        "index,id,cat,dog,oak\n5,007,0.15,0.05,0.8\n3,NA,0.2,0.7,0.1\n",
        'id,cat,dog,oak\n007,"0,15","0,05","0,8"\nNA,"0,2","0,7","0,1"\n',
    ],
)
def test_formatted_numbers_and_other_columns(cli, job, leaf):
    write(job[1], leaf_csv=leaf)
    assert table(cli("decode", *job)[1]) == EXPECTED


def test_a_comma_that_may_mark_thousands_is_not_guessed(cli, tmp_path):
    write(tmp_path, s_yaml="version: 1\ndecisions: {x: {labels: [a, b], input: scores}}", x_csv='id,a,b\n1,"1,234",9\n')
    assert "label 'a': the score is NaN, empty or not a number" in cli("decode", tmp_path / "s.yaml", tmp_path)[2]


def test_gzip_and_names_in_capitals(cli, job, tmp_path):
    (job[1] / "leaf.csv").unlink()
    (job[1] / "Leaf.CSV.gz").write_bytes(gzip.compress(LEAF.encode()))
    assert cli("decode", *job, "-o", tmp_path / "out.csv.gz")[0] == 0
    assert table(gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode()) == EXPECTED
    (job[1] / "Leaf.CSV.gz").write_bytes(gzip.compress(LEAF.encode())[:-12])
    assert "Leaf.CSV.gz: Compressed file ended" in cli("decode", *job)[2]


def test_text_is_kept_as_typed(cli, tmp_path):
    names = ["None", "NA", "007", "7", "1.10", "1.1", "null", "a", "A", "#1", "x'"]
    rows = [",".join([name, *("1" if name == label else "0" for label in names)]) for name in names]
    schema = json.dumps({"version": 1, "decisions": {"x": {"labels": names}}})
    write(tmp_path, s_json=schema, x_csv="\n".join([",".join(["id", *names]), *rows]))
    expected = [[name, name, "optimal"] for name in names]
    assert table(cli("decode", tmp_path / "s.json", tmp_path / "x.csv")[1]) == expected
    pd.read_csv(tmp_path / "x.csv", dtype={"id": str}, keep_default_na=False).to_parquet(tmp_path / "x.parquet")
    assert table(cli("decode", tmp_path / "s.json", tmp_path / "x.parquet")[1]) == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_by_the_user(cli, job, encoding):
    write(job[1], top_csv=TOP.replace("NA", "né€"), leaf_csv=LEAF.replace("NA", "né€").encode(encoding))
    status, _, error = cli("decode", *job)
    assert (status, "leaf.csv: the file is not UTF-8" in error, "--encoding leaf.csv=" in error) == (2, True, True)
    assert table(cli("decode", *job, "--encoding", f"leaf.csv={encoding}")[1])[1][0] == "né€"
    write(job[1], top_csv=TOP.replace("NA", "né€").encode(encoding))
    assert table(cli("decode", *job, "--encoding", encoding)[1])[1][0] == "né€"
    assert "unknown encoding 'rot13'" in cli("decode", *job, "--encoding", "rot13")[2]


def test_the_encoding_of_a_schemas_tables(tmp_path):
    write(tmp_path, s_yaml="version: 1 # é\nhierarchy: {edges: e.csv}", e_csv="parent,child\n,café\n".encode("cp1252"))
    assert jw.Schema.load(tmp_path / "s.yaml", encoding="cp1252").labels("level1") == ["café"]


def test_another_column_of_ids_is_named_by_the_user(cli, job):
    write(job[1], leaf_csv=LEAF.replace("id", "Image"))
    assert "name the column of ids with --id-column NAME. " in cli("decode", *job)[2]
    assert table(cli("decode", *job, "--id-column", "image")[1]) == EXPECTED
    write(job[1], leaf_csv=LEAF.removeprefix("id"))
    assert "--id-column ''" in cli("decode", *job)[2]
    assert table(cli("decode", *job, "--id-column", "")[1]) == EXPECTED


def test_gold_in_another_letter_case(cli, job):
    write(job[1], gold_csv="ID,Top,LEAF\n007,Plant,OAK \nNA,animal,Dog\n")
    assert json.loads(cli("evaluate", *job, "--json")[1])["methods"]["log"]["set_correctness"] == 1


@pytest.mark.parametrize("place", [0, 31, 150, 30_000])
@pytest.mark.parametrize(
    ("row", "message"),
    [("x,1,2,3", "4 fields"), ("x,1", "2 fields"), ('"x,1,2', "a quote"), ("x" + ",1" * 200, "(201 fields|Columns)")],
)
@pytest.mark.parametrize("more", [0, 40])
def test_a_ragged_row_never_takes_others_with_it(tmp_path, place, row, message, more):
    rows = [f"{at},0.5,0.5" for at in range(place + more)]
    write(tmp_path, t_csv="\n".join(["id,a,b", *rows[:place], row, *rows[place:]]))
    with pytest.raises(InputError, match=message), open_sheet(tmp_path / "t.csv", ["id"]) as sheet:
        sheet.text(sheet.columns)


CELL = st.text("ab 1,;\t\"'\n|#é.", max_size=5).map(str.strip)


@given(st.lists(st.tuples(CELL, CELL), max_size=6), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]))
def test_what_pandas_writes_is_read_back(tmp_path_factory, cells, separator, ending):
    rows = [(f"r{at}", *pair) for at, pair in enumerate(cells)]
    path = tmp_path_factory.mktemp("table") / "t.csv"
    pd.DataFrame(rows, columns=["id", "x", "y"]).to_csv(path, sep=separator, lineterminator=ending)
    with open_sheet(path, ["id"]) as sheet:
        assert list(zip(*sheet.text(["id", "x", "y"]), strict=True)) == rows


@given(st.text("=+-@'\t\r 1.ea(", max_size=6))
def test_guarded_text_is_no_formula_and_comes_back(text):
    written = guarded(text)
    assert unguarded(written) == text
    if written.lstrip()[:1] in tuple("=+-@") and written.strip("+-"):
        float(written)


def test_a_carriage_return_cannot_start_a_cell(cli, tmp_path):
    line = json.dumps({"id": "a\r=1+1", "scores": {"top": [1, 0], "leaf": [1, 0, 0]}})
    write(tmp_path, s_yaml=TREE_YAML, s_jsonl=line)
    cli("decode", tmp_path / "s.yaml", tmp_path / "s.jsonl", "-o", tmp_path / "out.csv")
    assert b'\n"a\r=1+1",animal' in (tmp_path / "out.csv").read_bytes()


def test_yaml_aliases_and_merges(tmp_path):
    text = "version: 1\ndecisions:\n  x: &x {labels: &ab [a, b]}\n  y: {labels: *ab}\n  z: {<<: *x, input: logits}\n"
    schema = jw.Schema.load(write(tmp_path, s_yaml=text) / "s.yaml")
    assert [schema.labels(name) for name in "xyz"] == [["a", "b"]] * 3
    assert jw.Decoder(schema).decode({"x": [[1, 0]], "y": [[1, 0]], "z": [[-3, 5]]}).labels["z"][0] == "b"


def test_a_column_of_long_texts_with_line_breaks(tmp_path):
    texts = ["é字 x\n," * (3000 if row > 500 else 1) for row in range(3000)]
    pd.DataFrame({"id": range(3000), "text": texts}).to_csv(tmp_path / "t.csv")
    with open_sheet(tmp_path / "t.csv", ["id"]) as sheet:
        assert sheet.text(["id"]) == [list(map(str, range(3000)))]


def test_labels_in_edges_and_rule_tables_in_another_case_or_unicode_form(tmp_path):
    rules = "tables: {banned: b.csv}\nrules: [{for: r in banned, then: level2 != r.label}]"
    write(tmp_path, s_yaml=f"version: 1\nhierarchy: {{edges: e.csv}}\n{rules}", b_csv="label\nCAFE\u0301\n")
    write(tmp_path, e_csv="parent,child\n,drink\ndrink,café\nDrink,tea\n")
    result = jw.Decoder(jw.Schema.load(tmp_path / "s.yaml")).decode({"level1": [[1]], "level2": [[0.9, 0.1]]})
    assert result.labels["level2"][0] == "tea"


@pytest.mark.parametrize("separator", ";\t")
@pytest.mark.parametrize("row", [0, 30, 59])
def test_a_cell_full_of_commas_does_not_change_the_delimiter(tmp_path, separator, row):
    texts = ["1,2,3,4,5,6,7,8" if at == row else "x" for at in range(60)]
    pd.DataFrame({"id": range(60), "text": texts}).to_csv(tmp_path / "t.csv", sep=separator, index=False)
    with open_sheet(tmp_path / "t.csv", ["id"]) as sheet:
        assert sheet.text(["text"]) == [texts]


def test_the_short_header_of_rs_write_table(cli, job):
    write(job[1], leaf_csv='"id"\t"cat"\t"dog"\t"oak"\n"1"\t"007"\t0.15\t0.05\t0.8\n"2"\t"NA"\t0.2\t0.7\t0.1\n')
    assert table(cli("decode", *job)[1]) == EXPECTED
    write(job[1], leaf_csv='"cat"\t"dog"\t"oak"\n"007"\t0.15\t0.05\t0.8\n"NA"\t0.2\t0.7\t0.1\n')
    assert table(cli("decode", *job, "--id-column", "")[1]) == EXPECTED


def test_stray_quotes_that_swallow_rows_are_refused(tmp_path):
    write(tmp_path, t_tsv='id\ttext\ta\n1\t"hello\t1\n2\tb\t1\n3\tworld"\t1\n')
    with pytest.raises(jw.InputError, match="whole rows between two stray quotes"), open_sheet(tmp_path / "t.tsv"):
        pass


def test_an_id_column_that_no_table_has_gets_a_warning(cli, job):
    assert "no table has the column 'imgae'" in cli("decode", *job, "--id-column", "imgae")[2]


def test_pins_may_have_a_column_of_notes_but_no_misspelt_decision(cli, job, tmp_path):
    pins = write(tmp_path, pins_csv="id,leaf,Remarks\nNA,cat,seen it\n") / "pins.csv"
    _, output, summary = cli("decode", *job, "--pins", pins)
    assert (table(output)[1][2], "ignoring the column 'Remarks'" in summary) == ("cat", True)
    pins.write_text("id,leef\nNA,cat\n")
    assert "error: " in (error := cli("decode", *job, "--pins", pins)[2])
    assert "did you mean 'leaf'" in error
