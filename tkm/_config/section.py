"""The base of the configuration's sections, which refuses a misspelt key."""

import difflib
from typing import Any

from pydantic import ConfigDict, model_validator

from tkm.kube import Model


class Section(Model):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                close = difflib.get_close_matches(str(key), known, n=1)
                hint = f"did you mean {close[0]}?" if close else f"there are: {', '.join(known)}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        # A section or list whose every line is commented out reads as null.
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given
