"""Every command, option, Python name and parameter in the manual of release 0.1.0 still resolves."""

import inspect
import itertools
import pkgutil
import re
import tomllib
from pathlib import Path

import pytest
import typer

from usjax import cli

RELEASED = tomllib.loads(Path(__file__).with_name("released.toml").read_text(encoding="utf-8"))


@pytest.mark.parametrize("usage", RELEASED["commands"])
def test_a_command_takes_its_released_options(usage):
    command, required = typer.main.get_command(cli.app), usage.split()
    while hasattr(command, "commands"):
        command = command.commands[required.pop(0)]
    repeatable = {flag for parameter in command.params if parameter.multiple for flag in parameter.opts}
    for option in re.split(r"\s(?=-)", RELEASED["commands"][usage]):
        flag, *values = option.removesuffix("...").split()
        assert flag in repeatable or not option.endswith("...")
        for chosen in itertools.product(*(value.split("|") for value in values)):
            command.make_context(usage, [*required, flag, *chosen])  # It parses, and runs nothing.


def test_every_name_takes_its_released_parameters():
    for name, text in RELEASED["names"].items():
        found = pkgutil.resolve_name(name)
        if not text:
            continue
        in_order, _, by_name = (part.split() for part in text.partition("*"))
        signature = inspect.signature(found)
        try:
            bound = signature.bind(*in_order, **{each: each for each in by_name})
        except TypeError as error:
            pytest.fail(f"{name}({text}): {error}")
        assert [bound.arguments.get(each) for each in in_order] == in_order, name
