"""Presenting a function of Python values to Typer, with the options that `usjax.workflows` declares."""

import contextlib
import dataclasses
import inspect
import os
import re
import sys
import typing
import warnings
from collections.abc import Callable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from usjax.cli.forms import FORMS
from usjax.workflows.declaring import Help, OptionError


def command(function: Callable[..., None]) -> Callable[..., None]:
    """`function` as Typer needs it.

    A parameter that is a group of options becomes the group's fields, and one with a `Help` is read from its
    written form. Where an error names a parameter in backquotes, the user sees the option's flag.
    """
    parameters = list(_flattened(function))
    flags = {parameter.name: _flag(parameter) for parameter in parameters}

    def with_flags(message: str) -> str:
        return re.sub(r"`(\w+)`", lambda name: flags.get(name[1], name[0]), message)

    def run(**texts: object) -> None:
        if "jax" not in sys.modules:  # Otherwise the process is a program's that calls us.
            _keep_compiled_code()
        try:
            function(**parsed(function, texts))
        except OptionError as error:
            raise BadParameter(with_flags(error.cause), param_hint=flags.get(error.option or "")) from error
        except (ValueError, OSError, ImportError) as error:
            if (message := with_flags(str(error))) == str(error):
                raise
            raise ValueError(message) from error
        except KeyboardInterrupt as interrupt:
            for note in getattr(interrupt, "__notes__", ()):
                print(note, file=sys.stderr)
            raise

    presented = [_for_typer(parameter) for parameter in parameters]
    run.__name__, run.__doc__ = function.__name__, function.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in presented}
    run.__signature__ = inspect.Signature(presented)  # type: ignore[attr-defined]
    return run


def parsed(function: Callable[..., object], texts: Mapping[str, object]) -> dict[str, object]:
    """The arguments of a function, or the fields of a group, from the values that Typer gives."""
    values = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if _is_group(parameter):
            values[name] = parameter.annotation(**parsed(parameter.annotation, texts))
        elif (declared := _help(parameter)) and declared.form and texts[name] is not None:
            values[name] = FORMS[declared.form].read(texts[name], _flag(parameter), declared.metavar)
        else:
            values[name] = texts[name]
    return values


def _keep_compiled_code() -> None:
    """Turn on JAX's compilation cache, unless the user has set it up or there is nowhere to keep it."""
    # An entry that a full disk cut short only costs a compilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    # On a CPU, JAX 0.10 logs each entry that it loads as an error, for features that are only preferences.
    if metadata.version("jaxlib").startswith("0.10."):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "usjax" / "jax"
        folder.mkdir(parents=True, exist_ok=True)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _flattened(function: Callable[..., object]) -> Iterator[inspect.Parameter]:
    """Its own parameters, and then the fields of its groups."""
    for parameter in sorted(inspect.signature(function).parameters.values(), key=_is_group):
        if _is_group(parameter):
            yield from _flattened(parameter.annotation)
        else:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    if (declared := _help(parameter)) is None:
        return parameter
    kind, metavar = typing.get_args(parameter.annotation)[0], declared.metavar
    if declared.form:
        kind, metavar = FORMS[declared.form].written, metavar or FORMS[declared.form].metavar
    option = Option(_flag(parameter), help=declared.text, metavar=metavar, min=declared.min, max=declared.max)
    return parameter.replace(annotation=Annotated[kind, option])


def _is_group(parameter: inspect.Parameter) -> bool:
    return dataclasses.is_dataclass(parameter.annotation)


def _help(parameter: inspect.Parameter) -> Help | None:
    return next((each for each in typing.get_args(parameter.annotation) if isinstance(each, Help)), None)


def _flag(parameter: inspect.Parameter) -> str:
    declared = _help(parameter)
    return declared.flag if declared and declared.flag else "--" + parameter.name.replace("_", "-")
