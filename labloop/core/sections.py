"""Strict sections of a study file, with errors that name the place and say how to fix it."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from labloop.core.errors import InputError, did_you_mean


class Section(BaseModel):
    """A table in which a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: object) -> object:
        if isinstance(table, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in table:
                if key not in known:
                    raise ValueError(f"unknown key {key!r}; {did_you_mean(key, known)}")
        return table


SectionT = TypeVar("SectionT", bound=BaseModel)


def parse_section(model: type[SectionT], table: object, source: str, place: str) -> SectionT:
    """Validate the table at `place` (such as "instrument") of the file named `source`."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        path = ".".join(str(part) for part in (place, *first["loc"]) if part != "")
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] == "missing":
            message = "this key is missing; add it"
        elif not isinstance(first["input"], dict):
            message += f" (found {first['input']!r})"
        raise InputError(
            f"{source}: {path}: {message}" if path else f"{source}: {message}"
        ) from None
