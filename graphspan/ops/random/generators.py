"""NumPy's own generators: which of their methods a worker runs, and their states as vectors."""

from typing import Any

import numpy as np

from graphspan.graph import nest
from graphspan.graph.op import Array

Source = np.random.Generator | np.random.RandomState
# The name of the bit generator, and whether a `RandomState` uses it.
Kind = tuple[str, bool]

BIT_GENERATORS: dict[str, Any] = {
    own.__name__: own
    for own in (
        np.random.MT19937,
        np.random.PCG64,
        np.random.PCG64DXSM,
        np.random.Philox,
        np.random.SFC64,
    )
}
# The parameters that say how to draw. All others but `size` and `out` are numbers or arrays.
OPTIONS = frozenset({"dtype", "endpoint", "method", "replace", "shuffle"})
_SIGNATURES = """
    beta(a b size) binomial(n p size) chisquare(df size) choice(a size replace p)
    exponential(scale size) f(dfnum dfden size) gamma(shape scale size) geometric(p size)
    gumbel(loc scale size) hypergeometric(ngood nbad nsample size)
    integers(low high size dtype endpoint) laplace(loc scale size) logistic(loc scale size)
    lognormal(mean sigma size) logseries(p size) negative_binomial(n p size)
    noncentral_chisquare(df nonc size) noncentral_f(dfnum dfden nonc size) normal(loc scale size)
    pareto(a size) permutation(x) poisson(lam size) power(a size) randint(low high size dtype)
    random(size dtype out) random_sample(size) rayleigh(scale size) standard_cauchy(size)
    standard_exponential(size dtype method out) standard_gamma(shape size dtype out)
    standard_normal(size dtype out) standard_t(df size) triangular(left mode right size)
    uniform(low high size) vonmises(mu kappa size) wald(mean scale size) weibull(a size)
    zipf(a size)"""
# The names of each method's positional parameters.
METHODS = {
    name: parameters.split()
    for name, _, parameters in (own.strip().partition("(") for own in _SIGNATURES.split(")")[:-1])
}

_WORD = 1 << 64


def new_source(kind: Kind) -> Source:
    """One whose state is still to be restored."""
    name, is_legacy = kind
    return (np.random.RandomState if is_legacy else np.random.Generator)(BIT_GENERATORS[name](0))


def kind_of(source: Source) -> Kind:
    """Its bit generator may be none of `BIT_GENERATORS`."""
    return _fields(source)["bit_generator"], isinstance(source, np.random.RandomState)


def _fields(source: Any) -> Any:
    is_legacy = isinstance(source, np.random.RandomState)
    return source.get_state(legacy=False) if is_legacy else source.bit_generator.state


def state_of(source: Source) -> Array:
    """A vector of uint64, whose length depends only on the kind."""
    words: list[int] = []
    for field in nest.flatten(_fields(source)):
        if isinstance(field, np.ndarray):
            words += field.tolist()
        elif isinstance(field, float):
            words.append(int(np.float64(field).view(np.uint64)))
        elif isinstance(field, int):
            words += divmod(field, _WORD)
    return np.array(words, np.uint64)


def restore(source: Source, state: Array) -> None:
    """Give it the `state_of` one of its kind."""
    words = iter(state.tolist())

    def restored(field: Any) -> Any:
        if isinstance(field, np.ndarray):
            return np.fromiter(words, field.dtype, field.size)
        if isinstance(field, float):
            return float(np.uint64(next(words)).view(np.float64))
        return next(words) * _WORD + next(words) if isinstance(field, int) else field

    fields = nest.map_structure(restored, _fields(source))
    if isinstance(source, np.random.RandomState):
        source.set_state(fields)
    else:
        source.bit_generator.state = fields
