import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import accel_knn as ak

from ..helpers import assert_same, normal

DATA, QUERIES = ((normal(count, 12, np.float64) - 1).clip(0) for count in (60, 25))  # Some rows are all zero.
LABELS = np.arange(60) % 3


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "jaccard", "dice", "chebyshev"])
@pytest.mark.parametrize(("fitted", "asked"), [("csr", "coo"), ("csc", None), (None, "csr")])
def test_sparse_rows_give_the_answers_of_dense_ones(metric, fitted, asked, tune):
    tune(neighbours_per_vote=100)
    assert not DATA.any(axis=1).all() and not QUERIES.any(axis=1).all()

    def answers(data, queries):
        options = {"metric": metric, "backend": "numpy"}
        nearest = pickle.loads(pickle.dumps(ak.NearestNeighbors(**options).fit(data)))
        return [
            *nearest.kneighbors(queries),
            *nearest.kneighbors(),
            ak.RadiusNeighborsClassifier(**options, outlier_label=0).fit(data, LABELS).predict_proba(queries),
            ak.LocalOutlierFactor(**options, novelty=True).fit(data).score_samples(queries),
            ak.kneighbors_graph(data, 3, **options, include_self=True).toarray(),
        ]

    def stored(rows, form):
        return scipy.sparse.csr_array(rows).asformat(form) if form else rows

    assert_same(answers(stored(DATA, fitted), stored(QUERIES, asked)), answers(DATA, QUERIES))


def test_a_pipeline_whose_encoder_turns_sparse():
    categories = np.arange(90)[:, None] % 30
    model = make_pipeline(OneHotEncoder(), ak.KNeighborsRegressor(3)).fit(categories, categories[:, 0])
    assert model.predict([[17]]) == [17]


def test_a_text_with_no_known_word_is_at_distance_1():
    model = make_pipeline(TfidfVectorizer(), ak.KNeighborsTransformer(n_neighbors=1, metric="cosine"))
    assert model.fit(["red fox", "blue whale", ""]).transform(["unheard"]).data.tolist() == [1, 1]


def test_wide_rows_are_never_made_dense():
    rows = scipy.sparse.csr_array(([2.0, 1.0, 3.0], [5, 5, 2**31 - 2], [0, 1, 1, 3]), (3, 2**31 - 1))
    for metric in ("cosine", "jaccard"):
        model = ak.NearestNeighbors(n_neighbors=1, metric=metric, backend="numpy").fit(rows)
        assert model.kneighbors().indices.tolist() == [[2], [0], [0]]


def test_hamming_refuses_sparse_rows():
    with pytest.raises(TypeError, match="X is sparse"):
        ak.NearestNeighbors(metric="hamming").fit(scipy.sparse.csr_array(DATA))
