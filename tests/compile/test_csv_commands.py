"""The commands take a table from a spreadsheet's file to a file of results."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from ringloom import compile as fc
from ringloom.cli import main
from ringloom.serialization import save_model

FRAME, SPECIES = load_iris(return_X_y=True, as_frame=True)
ENCRYPT = "encrypt model --public-key public -o request --overwrite"


def ringloom(line, code=0, stdin=None):
    result = CliRunner().invoke(main, line.split(), stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.fixture(scope="module")
def model():
    labels = np.array(["setosa", "=1+1", "virginica"])[SPECIES]
    return make_pipeline(StandardScaler(), LinearSVC()).fit(FRAME, labels)


@pytest.fixture(scope="module")
def compilation(model):
    inputs = [fc.encrypted((None, 4), bound=(0, FRAME.max().to_numpy()), samples=FRAME)]
    return fc.lower(fc.capture(fc.from_sklearn(model), inputs=inputs))


@pytest.fixture(autouse=True)
def _files(compilation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(compilation, "model")
    ringloom("keygen model --secret secret --keys keys --public-key public")


def test_any_number_of_rows_goes_from_csv_to_csv_with_the_same_keys(model, compilation):
    for count in (1, compilation.interface.block_rows[0] + 1):
        rows = FRAME.sample(count, replace=True, random_state=0)
        saved = rows[rows.columns[::-1]].assign(finder="A; B")
        saved.to_csv("rows.csv", sep=";", decimal=",", encoding="utf-8-sig")
        ringloom(f"{ENCRYPT} rows.csv")
        ringloom("run model request --keys keys -o reply --overwrite")
        ringloom("decrypt model reply --secret secret -o scores.csv --overwrite")
        scores = pd.read_csv("scores.csv")
        assert scores.columns.tolist() == ["'=1+1", "setosa", "virginica"]
        assert scores.to_numpy() == pytest.approx(model.decision_function(rows), abs=2**-12)


def test_pipes_carry_csv_when_told_so(model):
    text = FRAME[:3].to_csv(sep="\t").encode("utf-16")
    assert "pass --csv" in ringloom(f"{ENCRYPT} -", 1, text).output
    ringloom(f"{ENCRYPT} - --csv --encoding utf-16 --separator tab", stdin=text)
    ringloom("run model request --keys keys -o reply")
    shown = ringloom("decrypt model reply --secret secret -o - --csv --no-header").stdout
    scores = np.loadtxt(io.StringIO(shown), delimiter=",")
    assert scores == pytest.approx(model.decision_function(FRAME[:3]), abs=2**-12)


def test_a_value_outside_its_range_is_refused_with_its_line_and_feature():
    rows = FRAME[:3].copy()
    rows.loc[2, "petal width (cm)"] = 25
    Path("rows.csv").write_text("Irises\n\n" + rows.to_csv(index=False))
    assert "(line 6), feature 'petal width (cm)' is 25" in ringloom(f"{ENCRYPT} rows.csv", 1).output
    assert not Path("request").exists()


@pytest.mark.parametrize("flag", ["--encoding klingon", "--encoding hex", "--separator ab"])
def test_a_flag_s_bad_value_is_a_usage_error(flag):
    assert f"Invalid value for '{flag.split()[0]}'" in ringloom(f"{ENCRYPT} - {flag}", 2).output
