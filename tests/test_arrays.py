import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from semiquant_ext.arrays import gram


@given(st.integers(0, 20), st.sampled_from([1, 5, 201]), st.integers(0, 2**32))
def test_gram_is_the_product_whichever_rows_have_one_entry(n_dense, n_columns, seed):
    generator = np.random.default_rng(seed)
    penalties = np.eye(n_columns)[generator.integers(n_columns, size=30)]
    rows = np.r_[np.ones((n_dense, n_columns)), penalties, np.zeros((1, n_columns))]
    rows = generator.permutation(rows * generator.normal(size=rows.shape))
    np.testing.assert_allclose(gram(rows), np.einsum("ki,kj->ij", rows, rows), atol=1e-12)
