"""Parameters that have a value of their own for each sample, wavelength, temperature or file.

Any other parameter is shared by all the data. A scoped `tau_ns` becomes `tau_ns_at_20`,
`tau_ns_at_30` and so on, each under the same prior.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from labloop.core.errors import InputError, did_you_mean
from labloop.core.measurement import FloatArray, Setting

Level = float | str
_NAME = re.compile(r"[A-Za-z_]\w*")


def names_in(prior: str | float) -> list[str]:
    return _NAME.findall(prior) if isinstance(prior, str) else []


def renamed(prior: str | float, new_names: Mapping[str, str]) -> str | float:
    if not isinstance(prior, str):
        return prior
    return _NAME.sub(lambda found: new_names.get(found[0], found[0]), prior)


def named_at(name: str, *levels: Level) -> str:
    """Return a name for a quantity at these levels, which a formula can use."""
    for level in levels:
        text = level if isinstance(level, str) else f"{level:g}".replace("-", "minus")
        name += "_at_" + re.sub(r"\W", "_", text)
    return name


@dataclass(frozen=True)
class Scopes:
    """Each scoped parameter's design variable, and each such variable's values.

    Any other number takes the nearest level's value, and any other word the first level's.
    Along the `exact` variables, data at such a number are refused.
    """

    variables: Mapping[str, str] = field(default_factory=dict)
    levels: Mapping[str, Sequence[Level]] = field(default_factory=dict)
    exact: frozenset[str] = frozenset()

    def covering(self, priors: Mapping[str, str | float], place: str) -> "Scopes":
        """Add the parameters whose priors depend on a scoped one, since they vary with it."""
        variables = dict(self.variables)
        for name in variables.keys() - priors.keys():
            raise InputError(f"{place}: unknown parameter {name!r}; {did_you_mean(name, priors)}")
        for name, prior in priors.items():
            found = {variables.get(each) for each in (name, *names_in(prior))} - {None}
            if len(found) > 1:
                raise InputError(
                    f"{place}: {name} would vary with {' and '.join(sorted(map(str, found)))}, "
                    f"but a parameter has one scope. Its prior is {prior}, so it takes the scope "
                    "of the parameters in there; give them all the same one"
                )
            if found:
                variables[name] = str(found.pop())
        grown = replace(self, variables=variables)
        return grown if variables == self.variables else grown.covering(priors, place)

    def copies(self, names: Sequence[str]) -> list[tuple[str, ...]]:
        """Return a set of parameters at each level of their scope; none if their scopes differ."""
        scopes = {self.variables.get(name) for name in names}
        if len(scopes) != 1:
            return []
        if (variable := scopes.pop()) is None:
            return [tuple(names)]
        return [tuple(named_at(name, level) for name in names) for level in self.levels[variable]]

    def expanded(self, priors: Mapping[str, str | float]) -> dict[str, str | float]:
        """Return the priors with a copy of each scoped one for each level."""
        table = {}
        for name, prior in priors.items():
            if name not in self.variables:
                table[name] = prior
            for level in self.levels.get(self.variables.get(name, ""), ()):
                table[named_at(name, level)] = self._prior_at(prior, level)
        return table

    def _prior_at(self, prior: str | float, level: Level) -> str | float:
        return renamed(prior, {name: named_at(name, level) for name in self.variables})

    def at(self, values: Mapping[str, FloatArray], setting: Setting) -> dict[str, FloatArray]:
        """Return the values, with each scoped parameter under its plain name at this setting."""
        local = {
            name: values[named_at(name, self._nearest(variable, setting[variable]))]
            for name, variable in self.variables.items()
        }
        return {**values, **local}

    def objection(self, setting: Setting) -> str | None:
        """Object to a number that is no level, since its data would be fitted as another's."""
        for variable in sorted(self.exact):
            value, levels = setting[variable], self.levels[variable]
            if not isinstance(value, str) and value not in levels:
                return (
                    f"a scoped parameter has a value only where {variable} is one of "
                    f"{', '.join(f'{level:g}' for level in levels)}; add {value:g} under [design]"
                )
        return None

    def _nearest(self, variable: str, value: Level) -> Level:
        if isinstance(value, str):
            return value if value in self.levels[variable] else self.levels[variable][0]
        return min(self.levels[variable], key=lambda level: abs(float(level) - value))
