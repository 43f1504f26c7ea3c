"""The error that users can fix themselves."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the fix."""


def first_line(error: BaseException) -> str:
    """As much of a library's message as fits in one of ours."""
    return str(error).strip().partition("\n")[0]


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"{module} is not installed; run: pip install 'kaug_hf[{extra}]'") from error
