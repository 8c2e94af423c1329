"""A user's PyMC model as a hypothesis, with its graph vectorised over whole populations.

The model holds each design variable in a `pm.Data` of the same name, and has one observed
variable. Importing this module imports PyMC, which takes seconds.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.random import Generator
from numpy.typing import ArrayLike
from pymc.pytensorf import collect_default_updates, reseed_rngs
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.tensor import TensorVariable as Tensor
from scipy import stats
from scipy.stats.distributions import rv_frozen

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray, Setting
from labloop.core.user_code import describe
from labloop.models.equations import Equations, Parameters
from labloop.models.formula import symbol
from labloop.models.noise import NOISES, Noise
from labloop.models.parametric import ParametricHypothesis
from labloop.models.readings import Columns, columns_of

# Over whole populations NumPy's functions are fast enough, and a lab PC rarely has a C compiler.
_NUMPY_MODE = pytensor.compile.Mode("py", "fast_run").excluding(
    "cxx_only", "BlasOpt", "fusion", "inplace", "local_usmm"
)


@dataclass(frozen=True)
class _ScipyNoise(Noise):
    """A family that only PyMC models use. `freeze` takes the arguments in PyTensor's form."""

    freeze: Callable[..., rv_frozen]

    def log_density(self, y: FloatArray, *arguments: FloatArray) -> FloatArray:
        frozen = self.freeze(*arguments)
        return frozen.logpmf(y) if hasattr(frozen.dist, "logpmf") else frozen.logpdf(y)

    def moments(self, *arguments: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.freeze(*arguments).stats("mv")

    def draw(self, rng: Generator, *arguments: FloatArray) -> FloatArray:
        shape = arguments[0].shape
        return self.freeze(*arguments).rvs(shape, random_state=rng).astype(float)


# Each observed distribution's noise, and how its arguments follow from PyTensor's.
_FAMILIES: dict[type, tuple[Noise, Callable[..., Sequence[Tensor]]]] = {
    pm.Normal: (NOISES["normal"], lambda mu, sigma: (mu, sigma)),
    pm.StudentT: (NOISES["student_t"], lambda nu, mu, sigma: (mu, nu, sigma)),
    pm.LogNormal: (NOISES["log_normal"], lambda mu, sigma: (pt.exp(mu), sigma)),
    pm.Poisson: (NOISES["poisson"], lambda mu: (mu,)),
    pm.Bernoulli: (NOISES["binomial"], lambda p: (p, pt.constant(1.0))),
    pm.Binomial: (NOISES["binomial"], lambda n, p: (p, n)),
    pm.NegativeBinomial: (_ScipyNoise(stats.nbinom), lambda n, p: (n, p)),
    pm.Exponential: (_ScipyNoise(lambda mean: stats.expon(0, mean)), lambda mean: (mean,)),
    pm.Gamma: (_ScipyNoise(lambda a, scale: stats.gamma(a, 0, scale)), lambda a, scale: (a, scale)),
    pm.Laplace: (_ScipyNoise(stats.laplace), lambda mu, b: (mu, b)),
    pm.Beta: (_ScipyNoise(stats.beta), lambda a, b: (a, b)),
}


def _labels(name: str, shape: tuple[int, ...]) -> list[str]:
    """Name an array's elements so that formulas can read them: b_0, b_1, ..."""
    return ["_".join([name, *map(str, index)]) for index in np.ndindex(shape)]


def _side_by_side(tensors: Sequence[Tensor]) -> Tensor:
    return pt.concatenate([pt.as_tensor(each).astype("float64").ravel() for each in tensors])


def _over_population(
    outputs: list[Tensor],
    parts: Mapping[Tensor, tuple[int, ...]],
    data: Sequence[Tensor] = (),
    *,
    separately: bool = True,
) -> Callable[..., list[FloatArray]]:
    """Compile a function of a matrix whose rows hold the `parts`, and a column for each of `data`.

    `separately`, the graph is rewritten for one setting and then vectorised, so that outputs have
    the axes (setting, particle, value). Otherwise the containers hold all settings, as in PyMC.
    """
    row, columns = pt.vector("row"), [pt.tensor(shape=(None, 1)) for _ in data]
    batched: dict[Variable, Variable] = {row: pt.matrix()}
    pieces = {}
    for each, column in zip(data, columns, strict=True):
        if separately:
            batched[single := pt.scalar()] = column
        held = single if separately else column[:, 0]
        pieces[each] = pt.shape_padright(held, each.ndim - held.ndim).astype(each.dtype)
    start = 0
    for variable, shape in parts.items():
        size = int(np.prod(shape))
        pieces[variable] = row[start : start + size].reshape(shape) if shape else row[start]
        start += size
    typed: dict[Variable, Variable] = {
        old: old.type.filter_variable(new) for old, new in pieces.items()
    }
    graph = vectorize_graph(clone_replace(outputs, typed), batched)
    return pm.compile([batched[row], *columns], graph, mode=_NUMPY_MODE, on_unused_input="ignore")


class _Prior:
    """A `JointPrior` in the coordinates of PyMC's own transforms."""

    def __init__(self, model: pm.Model, data: Sequence[Tensor]) -> None:
        free, point = model.free_RVs, model.initial_point(random_seed=0)
        coordinates = {value: point[value.name].shape for value in model.value_vars}
        shapes = {rv: tuple(map(int, shape)) for rv, shape in zip(free, _shapes(free), strict=True)}
        derived = [d for d in model.deterministics if not _reads(d, [*data, *model.observed_RVs])]
        self.shapes = shapes
        self.names = tuple(
            label for rv, shape in shapes.items() for label in _labels(rv.name, shape)
        )
        self._all_names = self.names + tuple(
            label
            for each, shape in zip(derived, _shapes(derived), strict=True)
            for label in _labels(each.name, tuple(shape))
        )

        transformed = [
            transform.forward(rv, *rv.owner.inputs)
            if (transform := model.rvs_to_transforms[rv])
            else rv
            for rv in free
        ]
        draw = _side_by_side(transformed)
        self._generators = list(collect_default_updates([draw]))
        self._draw = pm.compile([], draw, mode=_NUMPY_MODE)
        self._log_density = _over_population([model.varlogp], coordinates)
        self._constrain = _over_population(
            [_side_by_side(model.replace_rvs_by_values(free))], coordinates
        )
        self._complete = _over_population([_side_by_side([*free, *derived])], shapes)
        self._unconstrain = _over_population([draw], shapes)

    def sample(self, n: int, rng: Generator) -> FloatArray:
        reseed_rngs(self._generators, int(rng.integers(2**62)))
        return np.array([self._draw() for _ in range(n)])

    def log_density(self, particles: FloatArray) -> FloatArray:
        return np.fmax(self._log_density(particles)[0], -np.inf)

    def constrain(self, particles: FloatArray) -> dict[str, FloatArray]:
        return self.complete(dict(zip(self.names, self._constrain(particles)[0].T, strict=True)))

    def matrix(self, values: Mapping[str, ArrayLike]) -> FloatArray:
        return np.column_stack(np.broadcast_arrays(*(values[n] for n in self.names))).astype(float)

    def complete(self, values: Mapping[str, ArrayLike]) -> dict[str, FloatArray]:
        return dict(zip(self._all_names, self._complete(self.matrix(values))[0].T, strict=True))

    def unconstrain(self, values: Mapping[str, ArrayLike]) -> FloatArray:
        return self._unconstrain(self.matrix(values))[0]


def _shapes(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    return pm.compile([], [each.shape for each in tensors], mode=_NUMPY_MODE)()


def _reads(tensor: Tensor, others: Sequence[Tensor]) -> bool:
    return pytensor.graph.traversal.variable_depends_on(tensor, others) if others else False


class _Likelihood:
    """A `Mechanism` whose outputs are the arguments of the observed distribution."""

    def __init__(
        self, prior: _Prior, arguments: Sequence[Tensor], data: Mapping[str, Tensor]
    ) -> None:
        self.variables = frozenset(data)
        self.outputs = [f"<argument {index}>" for index in range(len(arguments))]
        self._prior, self._arguments, self._data = prior, arguments, data
        flat = [_side_by_side([each]) for each in arguments]
        self._function = _over_population(flat, prior.shapes, list(data.values()))

    def bind(
        self, parameters: Parameters, wanted: frozenset[str], reused: bool
    ) -> Callable[[Columns], dict[str, FloatArray]]:
        population = self._prior.matrix(parameters)

        def at(columns: Columns) -> dict[str, FloatArray]:
            tables = self._function(population, *self._held(columns))
            shaped = (np.array(table, copy=None, ndmin=3).swapaxes(1, 2) for table in tables)
            return dict(zip(self.outputs, shaped, strict=True))

        return at

    def _held(self, columns: Columns) -> list[FloatArray]:
        for name, each in self._data.items():
            if not each.dtype.startswith("float") and np.any(columns.values[name] % 1):
                raise InputError(f'pm.Data("{name}") holds integers; start it with [0.0]')
        return [columns.values[name][:, 0] for name in self._data]

    def treats_rows_alone(self, parameters: Parameters, columns: Columns) -> bool:
        """Whether settings give the same together as apart, unlike with x - x.mean()."""
        if any(each.ndim == 0 for each in self._data.values()):
            return True
        flat = [each.ravel() for each in pt.broadcast_arrays(*map(pt.as_tensor, self._arguments))]
        data = list(self._data.values())
        together = _over_population(flat, self._prior.shapes, data, separately=False)
        found = together(self._prior.matrix(parameters), *self._held(columns))
        apart = np.broadcast_arrays(*self.bind(parameters, frozenset(), False)(columns).values())
        return all(
            np.allclose(a.reshape(-1, b[..., 0].size), b.reshape(-1, b.shape[2]).T, equal_nan=True)
            for a, b in zip(found, apart, strict=True)
        )


def pymc_hypothesis(
    name: str, model: pm.Model | Callable[[], pm.Model], settings: Sequence[Setting], place: str
) -> ParametricHypothesis:
    """Wrap a model, or a function that builds one. `settings` are a few from the design."""
    try:
        model = model if isinstance(model, pm.Model) else model()
    except Exception as error:
        raise InputError(f"{place}: the model cannot be built: {describe(error)}") from None
    data = _design_data(model, settings[0], place)
    observed = model.observed_RVs[0].owner
    family = next((each for each in _FAMILIES if isinstance(observed.op, each)), None)
    if family is None:
        known = ", ".join(each.__name__ for each in _FAMILIES)
        raise InputError(f"{place}: the observed variable must be one of {known}")
    noise, convert = _FAMILIES[family]
    try:
        prior = _Prior(model, list(data.values()))
        likelihood = _Likelihood(prior, convert(*observed.op.dist_params(observed)), data)
        first, *rest = ((symbol(output),) for output in likelihood.outputs)
        equations = Equations(first, tuple(rest), mechanism=likelihood)
        draws = prior.constrain(prior.sample(2, np.random.default_rng(0)))
        columns, _ = columns_of(settings, list(data))
        tables = equations.bind(draws)(columns)
        independent = likelihood.treats_rows_alone(draws, columns)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except Exception as error:
        raise InputError(
            f"{place}: the model fails at new settings ({describe(error)}); give every "
            "parameter a proper prior, and take each shape from the pm.Data"
        ) from None
    if not independent:
        raise InputError(
            f"{place}: a prediction depends on other rows of the pm.Data, as with x - x.mean(); "
            "write such a term as a fixed number"
        )
    n_values = max(table.shape[1] for table in tables)
    return ParametricHypothesis(name, prior, equations, noise, n_values, tuple(settings[0]))


def _design_data(model: object, setting: Setting, place: str) -> dict[str, Tensor]:
    """Return the containers of the design variables, once the model is seen to be usable."""
    if not isinstance(model, pm.Model):
        raise InputError(f"{place}: expected a pm.Model, or a function that returns one")
    if len(model.observed_RVs) != 1 or not model.free_RVs:
        raise InputError(f"{place}: the model needs parameters and exactly one observed variable")
    if model.potentials:
        raise InputError(f"{place}: a Potential leaves the evidence undefined; use a prior instead")
    if model.discrete_value_vars:
        raise InputError(
            f"{place}: {model.discrete_value_vars[0].name} is discrete; write a hypothesis for "
            "each of its values"
        )
    data = {each.name: each for each in model.data_vars if each.name in setting}
    if not data:
        raise InputError(
            f"{place}: the model reads no design variable; hold each in a container of its name, "
            f'as in pm.Data("{next(iter(setting))}", [0.0])'
        )
    for name, each in data.items():
        if isinstance(setting[name], str):
            raise InputError(f"{place}: pm.Data holds numbers, so give design.{name} numbers")
        if any(_reads(rv, [each]) for rv in model.free_RVs):
            raise InputError(f"{place}: a prior depends on {name}; priors come before any data")
    return data
