"""Runs a library's functions on split Arrays and on NumPy's, and fails if they differ.

Run it with `SCIPY_ARRAY_API=1`, and with "sklearn" or "scipy" as its argument.
"""

import sys
import warnings

import numpy as np
from support.arrays import DEVICES, assert_same, mesh_of, normal

import graphspan as gs
import graphspan.numpy as gnp

LABELS = np.arange(600) % 3
X = normal(600, 6) * np.arange(1, 7) + 5 * LABELS[:, None] ** np.arange(6) % 7
Y = X @ normal(6) + normal(600)


def sklearn_cases():
    import sklearn
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.linear_model import Ridge

    sklearn.set_config(array_api_dispatch=True)

    def pca(solver):
        def case(x, y, labels):
            model = PCA(3, svd_solver=solver, power_iteration_normalizer="QR", random_state=0)
            scores = model.fit_transform(x)
            restored = model.inverse_transform(model.transform(x))
            return scores, restored, model.components_, model.explained_variance_ratio_

        return case

    def ridge(x, y, labels):
        model = Ridge(solver="svd").fit(x, y)
        return model.coef_, model.predict(x), np.float64(model.score(x, y))

    def lda(x, y, labels):
        model = LinearDiscriminantAnalysis().fit(x, labels)
        return model.coef_, model.transform(x), model.predict(x), model.predict_proba(x)

    solvers = "full", "covariance_eigh", "randomized"
    return {**{solver: pca(solver) for solver in solvers}, "ridge": ridge, "lda": lda}


def scipy_cases():
    from scipy import fft, integrate, special, stats
    from scipy.cluster import vq

    return {
        "logsumexp": lambda x, y, _: (special.logsumexp(x, 0), special.logsumexp(y)),
        "softmax": lambda x, y, _: special.softmax(x, 0),
        "zscore": lambda x, y, _: stats.zscore(x),
        "skew": lambda x, y, _: stats.skew(x),
        "ttest_ind": lambda x, y, _: tuple(stats.ttest_ind(x[:250], x[250:])),
        "whiten": lambda x, y, _: vq.whiten(x),
        "integrals": lambda x, y, _: (
            integrate.trapezoid(x, axis=0),
            integrate.cumulative_simpson(y),
        ),
        "fft": lambda x, y, _: (
            fft.fft((y[:, None] * np.exp(1j * np.arange(32))).ravel()),
            fft.irfft(fft.rfft(x)),
        ),
    }


def main(library):
    cases = {"sklearn": sklearn_cases, "scipy": scipy_cases}[library]()
    # Fetching anything with a row for each sample is then an error.
    gnp.options.split_bytes, gnp.options.warn_bytes = 0, Y.nbytes
    warnings.simplefilter("error", gnp.TransferWarning)
    with gs.Session(config=gs.ConfigProto(device_count={"CPU": DEVICES, "GPU": 0})) as session:
        for name, case in cases.items():
            print(name, flush=True)
            given = [session.put(x, mesh_of(rows=DEVICES).split("rows")) for x in (X, Y, LABELS)]
            assert_same(case(*given), case(X, Y, LABELS), 1e-8)


if __name__ == "__main__":
    main(sys.argv[1])
