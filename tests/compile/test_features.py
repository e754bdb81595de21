"""Ranges and names for each feature, and tables as people hold them."""

import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_breast_cancer, load_digits
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import ParameterError, PrecisionWarning, PurposeWarning
from ringloom.serialization import from_bytes, to_bytes
from support.compiling import deployed, distance, lowered, toy
from support.files import TOY

PEOPLE = pd.DataFrame(
    {"age": [20, 35, 50, 80], "income": [1e4, 5e4, 7e4, 2e5], "smokes": [True, False, False, True]}
)
WEIGHTS = torch.tensor([0.01, 1e-5, 0.5], dtype=torch.float64)
EXPECTED = torch.tensor(PEOPLE.to_numpy(float)) @ WEIGHTS
CANCER = load_breast_cancer(as_frame=True).data


def score(x):
    return x @ WEIGHTS


def client_of(function, described, **options):
    """The interface comes through a file, so these tests also show that it keeps everything."""
    interface = lowered(function, described, **options).interface
    return fh.Client(from_bytes(to_bytes(interface), **TOY), **TOY)


@pytest.fixture(scope="module")
def people(backend):
    return deployed(lowered(score, fc.encrypted((None, 3), samples=PEOPLE)), backend)


@pytest.mark.parametrize(
    "held",
    [
        PEOPLE,
        PEOPLE[["smokes", "age", "income"]],
        PEOPLE.assign(name=list("abcd"), joined=pd.Timestamp(0), note=None),
        PEOPLE.set_axis([7, 7, 3, 1]),
        PEOPLE.convert_dtypes(),
        PEOPLE.astype(object),
        PEOPLE.astype("float32"),
        PEOPLE.astype({"age": "category"}),
        PEOPLE.assign(income=list(map(Decimal, PEOPLE.income))),
        pd.DataFrame(PEOPLE.to_numpy(float)),
        PEOPLE.to_numpy(),
        np.asfortranarray(PEOPLE.to_numpy(np.int32)),
        PEOPLE.to_numpy(float).tolist(),
        torch.tensor(PEOPLE.to_numpy(float), requires_grad=True),
    ],
)
def test_a_table_gives_one_result_however_it_is_held(held, people):
    assert distance(people(held), EXPECTED) < 1e-6
    assert distance(fc.evaluate(people.compilation, held), EXPECTED) < 1e-9


@pytest.mark.parametrize(
    ("held", "cause"),
    [
        (PEOPLE.rename(columns={"age": "Age"}), "lacks the columns 'age'. It has 'Age', which"),
        (pd.concat([PEOPLE, PEOPLE.age], axis=1), "several columns called 'age'"),
        (PEOPLE.assign(age=[20, 30, np.nan, 40]), "row 2, feature 'age' must be a finite number"),
        (PEOPLE.assign(age=pd.array([20, None, 3, 4])), "row 1, feature 'age' must be a finite"),
        (PEOPLE.assign(age=[20, 30, 40, "old"]), "row 3, feature 'age' .* found 'old'"),
        (PEOPLE.assign(age=list("1234")), "row 0, feature 'age' .* found '1'"),
        (PEOPLE.assign(age=pd.Timestamp(50)), "row 0, feature 'age' must be a finite number"),
        (PEOPLE.assign(age=[20, 300, 30, 400]), "row 1, feature 'age' is 300, the first of 2"),
        (PEOPLE[::-1].assign(age=[20, 300, 30, 40]), r"row 1 \(index 2\), feature 'age' is 300"),
        (PEOPLE.rename_axis("line").assign(smokes=2), r"row 0 \(line 0\), feature 'smokes'"),
        (PEOPLE.iloc[0], "A single row needs that first axis too"),
        (PEOPLE.iloc[:0], "one row or more"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused_by_row_and_feature(held, cause, people):
    with pytest.raises(ParameterError, match=cause):
        people.client.encrypt(held)


@pytest.mark.parametrize(
    "described",
    [
        fc.encrypted((None, 30), samples=CANCER),
        fc.encrypted((None, 30), bound=5000, samples=CANCER),
        fc.encrypted((None, 30), bound=(CANCER.min(), CANCER.max())),
        fc.encrypted((100, 30), bound=(CANCER.min(), CANCER.max())),
    ],
    ids=["samples", "bound and samples", "bounds", "fixed rows"],
)
def test_the_new_forms_refuse_a_cell_of_100_times_its_usual_size(described):
    client, rows = client_of(lambda x: x.sum(1), described), CANCER[:100].copy()
    client.encrypt(rows)
    for column in CANCER:
        spoilt = rows.copy()
        spoilt.loc[17, column] = 100 * CANCER[column].median()
        with pytest.raises(ParameterError, match=f"row 17, feature '{column}' is .* outside"):
            client.encrypt(spoilt)


def test_the_released_form_warns_of_such_a_cell():
    rows = CANCER[:500].to_numpy().copy()
    client = client_of(
        lambda x: x.sum(1), fc.encrypted((100, 30), samples=rows.reshape(5, 100, 30))
    )
    client.encrypt(CANCER[-100:])
    rows[17, 4] *= 100
    with pytest.warns(PrecisionWarning, match="row 17, feature 4 is 11.7, outside") as caught:
        client.encrypt(rows[:100])
    assert caught[0].filename == __file__


def test_pixels_that_are_mostly_blank_give_no_warning():
    images = load_digits().data / 16
    port = fc.encrypted((1, 64), samples=images[:200]).port
    with warnings.catch_warnings(action="error"):
        for image in images[200:]:
            port.admit(image[None], "image")


def test_bounds_broadcast_and_tighten_the_worst_case():
    highs = torch.tensor([100.0, 2e5, 1.0])
    by_feature = lowered(score, fc.encrypted((2, 3), bound=(0, highs))).interface
    overall = lowered(score, fc.encrypted((2, 3), bound=(0, 2e5))).interface
    assert by_feature.outputs.range == pytest.approx((0, 3.5))
    assert overall.outputs.range[1] > 1e5
    by_row = client_of(score, fc.encrypted((2, 3), bound=([[0], [-1]], [[1], [0]])))
    with pytest.raises(ParameterError, match=r"row 1, feature 0 is 1, the first of 3 .* \[-1, 0\]"):
        by_row.encrypt(torch.ones(2, 3))


def test_a_bound_holds_its_own_ends_in_single_precision():
    highs = np.array([0.1, 0.7, 1e6 + 0.1])
    client_of(score, fc.encrypted((None, 3), bound=(0, highs))).encrypt(highs[None].astype("f4"))
    narrow = client_of(score, fc.encrypted((None, 3), bound=(1.7e9, [1.7e9 + 100] * 3)))
    with pytest.raises(ParameterError, match="row 0, feature 0"):
        narrow.encrypt([[1.7e9 + 101] * 3])


def test_a_constant_feature_is_kept(backend):
    rows = PEOPLE.assign(smokes=0)
    deployment = deployed(lowered(score, fc.encrypted((None, 3), samples=rows)), backend)
    assert distance(deployment(rows), score(torch.tensor(rows.to_numpy(float)))) < 1e-6
    with pytest.raises(ParameterError, match=r"feature 'smokes' is 1, .* \[0, 0\]"):
        deployment(PEOPLE)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bound": (0, [1, 2])}, r"shapes \[\] and \[2\], which do not broadcast"),
        ({"bound": ([0, 3, 0], 2)}, r"found 3 and 2 at index \[1\]"),
        ({"bound": (0, [1, np.inf, 1])}, "must be finite"),
        ({"bound": (0, [70, 1e6, 1]), "samples": PEOPLE}, "row 3, feature 'age' is 80, outside"),
        ({"bound": (0, CANCER.max()), "samples": PEOPLE}, "bound lacks the columns 'age'"),
        ({"samples": PEOPLE.assign(age=None)}, "samples: row 0, feature 'age' must be a finite"),
        ({"samples": PEOPLE.set_axis(list("aab"), axis=1)}, "several columns called 'a'"),
    ],
)
def test_a_description_that_cannot_hold_is_refused(options, cause):
    with pytest.raises(ParameterError, match=cause):
        fc.encrypted((None, 3), **options)


def test_bounds_with_names_are_matched_by_name():
    described = fc.encrypted((None, 3), bound=(0, PEOPLE.max()[::-1]), samples=PEOPLE)
    assert described.ranges.high.tolist() == [80, 2e5, 1]


def test_a_models_own_names_decide_the_order_of_its_columns(backend):
    model = nn.Linear(3, 2).double()
    model.feature_names_in_, model.result_names_ = np.array(PEOPLE.columns), [0, "yes"]
    described = fc.encrypted((None, 3), samples=PEOPLE[["smokes", "income", "age"]])
    deployment = deployed(lowered(model, described, config=toy(2)), backend)
    interface = deployment.compilation.interface
    assert interface.inputs["input"].columns == ("age", "income", "smokes")
    assert interface.outputs.columns == ("0", "yes")
    assert distance(deployment(PEOPLE), model(torch.tensor(PEOPLE.to_numpy(float)))) < 1e-5
    with pytest.raises(ParameterError, match="lacks the columns 'age'"):
        fc.capture(model, inputs=[fc.encrypted((None, 3), samples=CANCER.iloc[:, :3])])


def test_a_fixed_shape_matches_names_and_still_takes_other_ones(backend):
    rows = PEOPLE.astype(float)
    deployment = deployed(lowered(score, fc.encrypted((1, 3), samples=rows)), backend)
    assert distance(deployment(rows[rows.columns[::-1]][:1]), EXPECTED[:1]) < 1e-5
    with pytest.warns(PurposeWarning, match="no column 'age', so its columns are taken in the ord"):
        assert distance(deployment(rows.set_axis(list("abc"), axis=1)[:1]), EXPECTED[:1]) < 1e-5


def test_names_and_ranges_are_part_of_the_fingerprint():
    variants = (PEOPLE, PEOPLE.rename(columns={"age": "years"}), PEOPLE.assign(age=PEOPLE.age + 1))
    lowerings = (lowered(score, fc.encrypted((None, 3), samples=rows)) for rows in variants)
    assert len({item.interface.fingerprint for item in lowerings}) == 3
