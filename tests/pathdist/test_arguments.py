"""Arguments as people really give them read the same as plain ones."""

import numpy as np
import pandas as pd
import pytest

from pathdist.classifiers import RVM
from pathdist.miml import CitationKNN
from pathdist.organs import Truth
from tests.biopsy_support import planted_bags


def test_tables_of_mixed_columns_are_taken_for_numbers():
    bags, Y, _ = planted_bags(20, terms=2)
    Y[0, 1] = np.nan
    expected = CitationKNN().fit(bags, Y).predict_proba(bags)
    tables = [pd.DataFrame(bag).convert_dtypes() for bag in bags]
    mixed = pd.DataFrame({"a": Y[:, 0].astype(bool), "b": Y[:, 1]})
    for targets in (mixed, [[Y[0, 0], None], *Y[1:].tolist()]):
        np.testing.assert_array_equal(CitationKNN().fit(tables, targets).predict_proba(bags), expected)


@pytest.mark.parametrize(
    "values", [pd.Series([5, 7]), pd.Index([5, 7]), {5: "a", 7: "b"}.keys(), iter([5.0, 7.0])]
)
def test_any_list_of_values_names_a_masks_organs(values):
    mask = np.array([[[0.0, 7, 5]]])
    assert Truth.of(mask, values).labels.tolist() == [[[0, 2, 1]]]


def test_a_whole_float_is_a_count():
    X, y = np.arange(8.0)[:, None], np.arange(8) > 3
    assert RVM(max_iter=1e3).fit(X, y).predict(X).tolist() == y.tolist()
