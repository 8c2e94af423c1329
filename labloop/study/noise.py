"""The [analysis] table of a study of readings: correlation between readings."""

from dataclasses import replace

from pydantic import field_validator

from labloop.core.errors import InputError
from labloop.core.sections import Section, parse_section
from labloop.models.memory import NoiseMemory
from labloop.models.noise import Shiftable
from labloop.models.parametric import ParametricHypothesis


class AnalysisSection(Section):
    """`noise_memory` is the correlation of successive readings. Unstated, it is inferred."""

    noise_memory: float | None = None

    @field_validator("noise_memory", mode="before")
    @classmethod
    def _correlation(cls, value: object) -> object:
        if value == "none":
            return 0.0
        if isinstance(value, bool) or not isinstance(value, int | float) or not -1 < value < 1:
            raise ValueError(
                'give "none", or the correlation of successive readings, between -1 and 1; '
                "leave the key out to have it inferred"
            )
        return value


def with_noise_memory(
    hypotheses: list[ParametricHypothesis], table: object, source: str
) -> list[ParametricHypothesis]:
    """Give correlated noise to all hypotheses or to none, so that none wins by its noise alone."""
    correlation = parse_section(AnalysisSection, table, source, "analysis").noise_memory
    unfit = [each.name for each in hypotheses if not isinstance(each.noise, Shiftable)]
    if correlation and unfit:
        raise InputError(
            f"{source}: analysis.noise_memory: the noise distribution of {unfit[0]} cannot be "
            "correlated; remove this key"
        )
    if correlation is None and not unfit:
        return [replace(each, memory=NoiseMemory.inferred(each.n_values)) for each in hypotheses]
    memory = NoiseMemory.stated(correlation) if correlation else None
    return [replace(each, memory=memory) for each in hypotheses]
