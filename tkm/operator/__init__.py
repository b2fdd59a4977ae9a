"""The operator. Run it with `python -m tkm.operator`, or add it to a manager of your own."""

from tkm._config import Config
from tkm.operator._setup import add_controllers, add_injection

__all__ = ["Config", "add_controllers", "add_injection"]
