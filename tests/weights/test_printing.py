import numpy as np
import pandas as pd

from vbcore import fit_weights

L = [[0.9, 0.2], [0.1, 0.8]]


def test_a_fit_prints_its_weights_under_a_data_frame_s_names():
    fit = fit_weights(pd.DataFrame(L, columns=["heads", "tails"]), [7, 3], tol=1e-9)
    assert fit.columns == ["heads", "tails"]
    assert repr(fit).startswith("<WeightsFit heads: 0.7143, tails: 0.2857; log likelihood -6.1086")


def test_a_batch_prints_one_short_line():
    text = repr(fit_weights(L, np.tile([7, 3], (500, 1))))
    assert text.startswith("<WeightsFit of 500 problems")
    assert len(text) < 120
