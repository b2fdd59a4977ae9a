"""Structured logging through the standard `logging` module, so that the host decides where it goes."""

import json
import logging
from typing import Any


class Line:
    """A record's `msg`. Any formatter prints it as `text key=value`; a JSON one can read its fields."""

    __slots__ = ("fields", "text")

    def __init__(self, text: str, fields: dict[str, Any]) -> None:
        self.text = text
        self.fields = {key: value for key, value in fields.items() if value is not None}

    def __str__(self) -> str:
        return " ".join([self.text, *(f"{key}={_quoted(value)}" for key, value in self.fields.items())])


def _quoted(value: object) -> str:
    text = str(value)
    return text if text.isprintable() and " " not in text else json.dumps(text, ensure_ascii=False)


class Logger:
    """Logs a fixed text with fields: `log.info("scaled", replicas=3)`."""

    __slots__ = ("_fields", "_logger")

    def __init__(self, name: str, /, **fields: object) -> None:
        self._logger = logging.getLogger(name)
        self._fields = fields

    def bind(self, **fields: object) -> "Logger":
        """A logger that adds these fields to each line."""
        return Logger(self._logger.name, **self._fields | fields)

    def debug(self, text: str, /, **fields: object) -> None:
        """Logs at DEBUG."""
        self._log(logging.DEBUG, text, fields)

    def info(self, text: str, /, **fields: object) -> None:
        """Logs at INFO."""
        self._log(logging.INFO, text, fields)

    def warning(self, text: str, /, **fields: object) -> None:
        """Logs at WARNING."""
        self._log(logging.WARNING, text, fields)

    def error(self, text: str, /, **fields: object) -> None:
        """Logs at ERROR."""
        self._log(logging.ERROR, text, fields)

    def exception(self, text: str, /, **fields: object) -> None:
        """An error, with the traceback of the exception being handled."""
        self._log(logging.ERROR, text, fields, traceback=True)

    def _log(self, level: int, text: str, fields: dict[str, object], traceback: bool = False) -> None:
        if self._logger.isEnabledFor(level):
            self._logger.log(level, Line(text, self._fields | fields), exc_info=traceback, stacklevel=3)
