"""A CSV file as people save it gives the same numbers, or a message that names the cause."""

import csv
import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from ringloom.cli.csv_options import CsvOptions
from ringloom.cli.files import check_array_names, read_input, result_bytes
from ringloom.errors import FormatError, ParameterError, PurposeWarning
from ringloom.ir.port import Port
from ringloom.ir.slot_layout import Layout

pytestmark = pytest.mark.filterwarnings("ignore::ringloom.errors.PurposeWarning")

ROWS = [[1250.5, -0.125], [3, 0.07]]


def port(*shape, columns=None):
    return Port(shape, None, Layout.in_order(2), columns=columns)


NAMED, UNNAMED = port(None, 2, columns=("net pay", "rate")), port(None, 2)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, described=NAMED, **options):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_input("t.csv", described, CsvOptions(**options))


def numbers(text, described=NAMED, **options):
    return described.admit(read(text, described, **options), "input").tolist()


SAVED_FORMS = {
    "plain": "net pay,rate\n1250.5,-0.125\n3,0.07\n",
    "BOM and CRLF": "\ufeffnet pay,rate\r\n1250.5,-0.125\r\n3,0.07",
    "CR": "net pay,rate\r1250.5,-0.125\r3,0.07\r",
    "semicolons": "net pay;rate\n1250.5;-0.125\n3;0.07\n",
    "tabs": "net pay\trate\n1250.5\t-0.125\n3\t0.07\n",
    "sep line": "\ufeffsep=:\r\nnet pay:rate\r\n1250.5:-0.125\r\n3:0.07\r\n",
    "decimal commas": "net pay;rate\n1250,5;-0,125\n3;0,07\n",
    "quoted decimal commas": 'net pay,rate\n"1250,5","-0,125"\n3,"0,07"\n',
    "thousands commas": 'net pay,rate\n"1,250.50",-0.125\n3,.07\n',
    "thousands points": "net pay;rate\n1.250,50;-0,125\n3;0,07\n",
    "thousands spaces": "net pay;rate\n1\u202f250,5;\u22120,125\n3;0,07\n",
    "thousands apostrophes": "net pay;rate\n1'250.5;-0.125\n3;0.07\n",
    "quotes": '"net pay", "rate"\n"1250.5", "-0.125"\n"3", "0.07"\n',
    "spaces": " net pay , rate \n 1250.5 , -0.125\u00a0\n+3.,\t7E-2\n",
    "titles": "Payroll,\n\nnet pay,rate\n1250.5,-0.125\n3,0.07\n",
    "empty rows": "\nnet pay,rate\n\n1250.5,-0.125\n  \n,\n3,0.07\n,\n\n",
    "empty columns": ",net pay,rate,,\n,1250.5,-0.125,,\n,3,0.07,,\n",
    "saved index": ",net pay,rate\n0,1250.5,-0.125\n1,3,0.07\n",
    "signs": 'net pay,rate\n"$1,250.50",-12.5%\n3,7%\n',
    "signs behind": "net pay;rate\n1.250,50 €;-12,5 %\n3,00 €;7 %\n",
}


@pytest.mark.parametrize("text", SAVED_FORMS.values(), ids=SAVED_FORMS)
@pytest.mark.parametrize("described", [NAMED, UNNAMED], ids=["by name", "by position"])
def test_saved_forms_give_the_same_numbers(text, described):
    assert numbers(text, described) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        'id,rate,note,net pay,note\nA,-0.125,"x, ""y""\nz",1250.5,\nB,0.07,n/a,3,\n',
        "RATE,Net  Pay\n-0.125,1250.5\n0.07,3\n",
        "rate,Rate,net pay\n-0.125,9,1250.5\n0.07,9,3\n",
        "Exported,2024-05-01,by,7\nGroup,Group\nnet pay,rate\n1250.5,-0.125\n3,0.07\n",
        "tags;a;b,net pay,rate\nx;y;z,1250.5,-0.125\nx;y;z,3,0.07\n",
        "quality,net pay,rate\naverage,1250.5,-0.125\naverage,3,0.07\n",
    ],
)
def test_named_columns_are_found_among_others(text):
    assert numbers(text) == ROWS


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1250.5,-0.125\n3,0.07\n", {}),
        ("Payroll\n1250,5;-0,125\n3;0,07\n", {}),
        (",0,1\n0,1250.5,-0.125\n1,3,0.07\n", {}),
        ("Exported,2024-05-01\n,a,b\n0,1250.5,-0.125\n1,3,0.07\n", {}),
        ("0,1\n1250.5,-0.125\n3,0.07\n", {"header": True}),
        ("Payroll,\n2023,2024\n1250.5,-0.125\n3,0.07\n", {"header": True}),
        ("1250.5 -0.125\n3 0.07\n", {"separator": " "}),
        ("é\tb\n1250.5\t-0.125\n3\t0.07\n".encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_columns_with_no_names_go_by_position_and_lose_no_row(text, options):
    assert numbers(text, UNNAMED, **options) == ROWS


@pytest.mark.filterwarnings("error")
def test_names_that_the_model_cannot_check_give_a_warning():
    with pytest.warns(PurposeWarning, match=r"t.csv: .*line 1 calls \['b', 'a'\] .*--header"):
        read("b,a\n5,6\n", UNNAMED)
    with pytest.warns(PurposeWarning, match="line 1 calls .'about 5'"):
        read("about 5\n6\n", port(None, 1))
    assert numbers("b,a\n5,6\n", UNNAMED, header=True) == numbers(",0,1\n0,5,6\n", UNNAMED)


def test_options_settle_what_a_file_leaves_open():
    assert numbers("net pay;rate\n1.234;2\n", decimal=".") == [[1.234, 2]]
    assert numbers("net pay;rate\n1.234;2\n", decimal=",") == [[1234, 2]]
    assert numbers("net pay,rate\n1.234,2\n") == [[1.234, 2]]
    assert numbers("0,1\n", UNNAMED, header=False) == [[0, 1]]
    assert numbers("5,6\n", header=False) == [[5, 6]]
    assert numbers("1,2\n2,3\n3,5\n", UNNAMED, no_totals=True)[2] == [3, 5]
    assert numbers("firm,net pay,rate\nTotal,1,2\n", no_totals=True) == [[1, 2]]


def test_booleans_are_one_and_zero():
    assert numbers("TRUE,false\nFalse,1\n", UNNAMED) == [[1, 0], [0, 1]]


def test_the_index_has_each_row_s_line():
    frame = read('sep=,\nTitle\n\nnote,net pay,rate\n"two\nlines",1,2\n\nx,3,4\n')
    assert (frame.index.name, frame.index.tolist()) == ("line", [5, 8])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        (",,\n\n", "the file is empty"),
        ("net pay,rate\n", "no rows below the header on line 1"),
        ("net pay,rate\n1,2\né,3\n".encode("cp1252"), "line 3 is not utf-8 text.*--encoding"),
        ("net pay,rate\n1,2\n".encode("utf-16-le"), "zero bytes.*--encoding utf-16"),
        ('net pay,rate,note\n1,2,"open\n3,4,x\n', "line 2 cannot be split"),
        ("1,2\n3,4\n", "no line names the model's columns.*--no-header"),
        ("net pay,rates\n1,2\n", r"line 1 lacks 1 of the model's columns: \['rate'\]"),
        ("rate,net pay,rate \n1,2,3\n", "repeats 'rate', in columns 1 and 3"),
        ("1,2\nnet pay,rate\n3,4\n", "line 1 has data above the header on line 2"),
        ("net pay,rate\n7,1,2\n8,3,4\n", "line 2 has 3 cells, and line 1 has 2"),
        ("net pay,rate,label\n1,2,0\n3,0\n", "line 3 has 2 cells, and line 1 has 3"),
        ("net pay,rate,note\n1,5,2,\n", "line 2 has 4 cells"),
        ("net pay;rate\n1.234;2\n", r"line 2, column 'net pay': '1.234' is ambiguous.*--decimal"),
        ('net pay,rate\n1,"1,234"\n', "line 2, column 'rate': '1,234' is ambiguous"),
        ("net pay;rate\n1,5;2\n2.5;3\n", "line 3.*does not fit the decimal comma.*on line 2"),
        ("net pay,rate\n1,12%\n2,15\n", "line 3, column 'rate': '15' is not in %"),
        ("net pay,rate\n$1,2\n€2,3\n", "line 3, column 'net pay': '€2' is not in [$]"),
        ("id,net pay,rate\nA,1,2\nA Total,1,2\nB,5,9\n", "line 3 is labelled 'A Total'"),
        ("id,net pay,rate\nA,1,2\nB,3,4\nAverage,2,3\n", "line 4 is labelled 'Average'"),
        ("id,net pay,rate\nA,1.5,2\nB,3,4\n,4.5,6\n", "line 4 has the sums.*--no-totals"),
        ("net pay,rate\n1,2\nnet pay,rate\n3,4\n", "line 3.*'net pay' is not a number"),
        *[
            (f"net pay,rate\n1,2\n3,{cell}\n", "line 3, column 'rate': .* is a missing value")
            for cell in ("", " ", "NA", "n/a", "NaN", "null", "-", "#DIV/0!", "#N/A")
        ],
        *[
            (f'net pay,rate\n1,2\n3,"{cell}"\n', "line 3, column 'rate': .* is not a number")
            for cell in ("1_000", "10²", "12 kg", "1.2.3", "1,23,4", "1 2", "2024-05-01", "1e999")
        ],
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_its_line(text, cause):
    with pytest.raises(FormatError, match=f"^t.csv: .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "described", "cause"),
    [
        ("id,a,b\n7,1,2\n", UNNAMED, "takes 2 columns by position, and line 2 has 3"),
        (",a\n0,5\n1,6\n", UNNAMED, "takes 2 columns by position, and line 2 has 1"),
        ("0,1\n5,6\n", UNNAMED, "line 1 counts from 0.*--header or --no-header"),
        ("n/a,NaN\n5,6\n", UNNAMED, "line 1, column 1: 'n/a' is a missing value"),
        ("oops,4\n5,6\n", UNNAMED, "line 1, column 1: 'oops' is not a number"),
        ("oops,4,\n5,6,7\n", port(None, 3), "line 1, column 1: 'oops' is not a number"),
        ("a,b\nc,d\n1,2\n", UNNAMED, "line 2, column 'a': 'c' is not a number"),
        ("x\nabout 5\n6\n", port(None, 1), "line 2, column 'x': 'about 5' is not a number"),
        ("a,b\n1,2\n", port(2, 2), "2 rows, and lines 2 to 2 have 1"),
        ("x\n5\n\n6\n", port(None, 1), "line 3 is empty"),
        ('x\n5\n""\n', port(None, 1), "line 3, column 'x': '' is a missing value"),
        ("x\n1,5\n2,5\n", port(None, 1), "line 2 has 2 .*--separator"),
        ("1.250\n2.500\n", port(None, 1), "'1.250' is ambiguous"),
    ],
)
def test_a_file_that_could_be_misread_by_position_is_refused(text, described, cause):
    with pytest.raises(FormatError, match=cause):
        read(text, described)


def test_a_cell_cannot_command_the_terminal():
    with pytest.raises(FormatError) as refusal:
        read("a\x1b[2J,b\n1,2\n\x1b[2J,3\n", UNNAMED)
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 2, 3), (None,), (None, 3), (None, 2, 3)])
@pytest.mark.parametrize(
    "options", [{}, {"decimal": ","}, {"header": False}, {"encoding": "utf-16"}], ids=str
)
def test_every_bit_survives_writing_and_reading(shape, options):
    sizes = [40 if size is None else size for size in shape]
    random = np.random.default_rng(1)
    array = np.asarray(random.normal(size=sizes) * 10.0 ** random.integers(-9, 9, sizes))
    options = options | {"separator": ";"} if "decimal" in options else options
    data = result_bytes("t.csv", torch.from_numpy(array), port(*shape), CsvOptions(**options))
    assert numbers(data, port(*shape), **options) == array.tolist()


def test_a_vector_may_be_a_row_or_a_column():
    assert numbers("0,1,2\n", port(3)) == numbers("x\n0\n1\n2\n", port(3)) == [0, 1, 2]


def test_a_result_s_format_follows_its_name():
    tensor = torch.tensor(ROWS, dtype=torch.float64)
    assert result_bytes("r.CSV", tensor, NAMED) == b'"net pay","rate"\n1250.5,-0.125\n3.0,0.07\n'
    assert result_bytes("r.tsv", tensor, UNNAMED).startswith(b'"result_0"\t"result_1"\n1250.5\t')
    piped = result_bytes("-", tensor, NAMED, CsvOptions(assume_csv=True, decimal=","))
    assert piped.endswith(b"\n1250,5;-0,125\n3,0;0,07\n")
    for name, options in [("-", CsvOptions()), ("r.npy", CsvOptions(assume_csv=True))]:
        assert np.load(io.BytesIO(result_bytes(name, tensor, NAMED, options))).tolist() == ROWS


def test_a_written_name_is_no_formula_and_a_negative_number_stays_a_number():
    names = ("=1+1", "+a", "-1", "@b", "\tc", "\rd", " =e", "f;=g", 'h,"=i', "j\n=k", "l-m")
    described, tensor = port(None, len(names), columns=names), -torch.ones(1, len(names)).double()
    text = result_bytes("r.csv", tensor, described).decode()
    for separator in ",;\t":  # a spreadsheet splits where its locale says
        header = csv.reader(io.StringIO(text.rsplit("\n", 2)[0], newline=""), delimiter=separator)
        assert not [cell for row in header for cell in row if cell.lstrip()[:1] in set("=+-@")]
    frame = pd.read_csv(io.StringIO(text, newline=""))
    assert frame.columns[[0, 2, 4, 5, 10]].tolist() == ["'=1+1", "'-1", "'\tc", "'\rd", "l-m"]
    assert frame.to_numpy().tolist() == tensor.tolist()


def test_names_that_the_encoding_lacks_are_refused():
    with pytest.raises(ParameterError, match="cannot be written in ascii"):
        result_bytes("r.csv", torch.ones(1), port(1, columns=("é",)), CsvOptions(encoding="ascii"))


def test_without_pandas_csv_names_the_extra_and_npy_still_works(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    for attempt in (lambda: read("1,2\n"), lambda: check_array_names(["r.csv"])):
        with pytest.raises(ParameterError, match=r'pip install "\.\[tables\]"'):
            attempt()
    Path("r.npy").write_bytes(result_bytes("r.npy", torch.ones(1, 2), NAMED))
    assert read_input("r.npy", NAMED).tolist() == [[1, 1]]
