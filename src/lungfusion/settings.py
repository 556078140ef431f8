"""Settings that people write, checked with errors that name the mistake."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lungfusion.errors import InputError, unknown_name


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def checked(cls, values: Mapping[str, Any], origin: object) -> Self:
        """These settings, or one line that says what is wrong in `origin`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            *parents, key = fault["loc"]
            if fault["type"] != "extra_forbidden":
                raise InputError(f"{origin}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from error
            holder: Any = cls
            for parent in (name for name in parents if isinstance(name, str)):
                annotation = holder.model_fields[parent].annotation
                holder = getattr(annotation, "__args__", [annotation])[0]
            raise InputError(f"{origin}: {unknown_name('key', str(key), holder.model_fields)}") from error
