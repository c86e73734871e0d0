"""Tool arguments that forgive the harmless habits of models."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class LenientArguments(BaseModel):
    """Arguments that drop unknown keys, mix numbers and strings, and take null as not given."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True, validate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = cls.model_fields.items()
        optional = {
            key for name, field in fields if not field.is_required() for key in (name, field.alias)
        }
        return {
            key: value for key, value in given.items() if key not in optional or not _blank(value)
        }


def _blank(value: object) -> bool:
    return value is None or value == ""
