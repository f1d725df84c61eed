"""Checks of arguments that many public names share."""

from collections.abc import Collection
from numbers import Integral
from typing import Any


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"'{name}' must be an integer of at least {least}, got {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Collection[Any], other: str = "") -> None:
    if not isinstance(value, str | int | None) or value not in choices:
        raise ValueError(f"'{name}' must be one of {list(choices)}{other}, got {value!r:.60}.")
