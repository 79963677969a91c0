"""Finding the network that a user names, and telling whether it is the one that a model was trained with.

A stored name is only ever compared. What is imported is what the user names, each time.
"""

import dataclasses
import importlib
import math
import pkgutil
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import flax.linen as nn

Network: TypeAlias = str | nn.Module | type[nn.Module]
"""A built-in name, `"module:Class"`, a Flax linen class, or an instance of one."""
Architecture: TypeAlias = Mapping[str, object]
"""A network's `name` and options, as a model's file and a run's settings hold them."""
BUILT_IN = ("bands", "lobenet", "unet", "specklednet")


def find(network: Network) -> Network:
    """A built-in name as it is, and for any other name the class or instance that it stands for."""
    if isinstance(network, str) and network in BUILT_IN:
        return network
    found = _imported(network) if isinstance(network, str) else network
    if not (isinstance(found, nn.Module) or (isinstance(found, type) and issubclass(found, nn.Module))):
        raise ValueError(f"the network must be a flax.linen.Module or its class, and {network!r} is neither")
    return found


def name_of(network: Network) -> str:
    """Its built-in name, or `module:Class`."""
    if isinstance(found := find(network), str):
        return found
    kind = found if isinstance(found, type) else type(found)
    return f"{kind.__module__}:{kind.__qualname__}"


def is_own(name: str) -> bool:
    """Whether a stored name is that of a user's network."""
    return ":" in name


def is_named(network: Network, stored: str) -> bool:
    """Whether `network` has the `stored` name.

    The class must match. So must the last part of the module's name, unless either is `__main__`.
    """
    (ours, our_class), (theirs, their_class) = (
        name.partition(":")[::2] for name in (name_of(network), stored)
    )
    modules = {ours.rpartition(".")[2], theirs.rpartition(".")[2]}
    return our_class == their_class and (len(modules) == 1 or "__main__" in modules)


def check_named(network: Network | None, stored: str) -> None:
    """Refuse a network other than the `stored` one. Only a built-in one may be left out."""
    if network is None and is_own(stored):
        raise ValueError(
            f"the network {stored} is not part of usjax, and a stored name is never imported: give "
            f"`network` {stored.replace('__main__', 'MODULE')}"
        )
    if network is not None and not is_named(network, stored):
        fix = f"give `network` {stored}" if is_own(stored) else "leave out `network`"
        raise ValueError(f"the model's network is {stored}, not {name_of(network)}: {fix}")


def with_options(network: Network, architecture: Architecture) -> nn.Module:
    """A user's network, with its fields set to those options that are plain values."""
    found, options = find(network), _options(architecture)
    assert not isinstance(found, str)
    fields = [field.name for field in dataclasses.fields(found) if field.name not in ("parent", "name")]
    if unknown := [name for name in options if name not in fields]:
        known = f"its fields are {', '.join(fields)}" if fields else "it has none"
        raise ValueError(f"{name_of(found)} has no field {unknown[0]!r}: {known}")
    plain = {name: value for name, value in options.items() if not _is_description(value)}
    if isinstance(found, nn.Module):
        changes = {name: value for name, value in plain.items() if value != _stored(getattr(found, name))}
        return found.clone(**changes)  # type: ignore[arg-type]
    try:
        return found(**plain)  # type: ignore[arg-type]
    except TypeError as error:
        raise ValueError(
            f"cannot make {name_of(found)}: {one_line(error)}. Give each field a default, "
            "or give `settings` model.FIELD=VALUE"
        ) from error


def as_trained(network: Network | None, architecture: Architecture) -> nn.Module:
    """The module behind `architecture`. A class is given its options, and an instance must have them."""
    check_named(network, name := str(architecture["name"]))
    assert network is not None
    found = find(network)
    module = found if isinstance(found, nn.Module) else with_options(found, architecture)
    given = _options(architecture_of(module))
    for option, value in _options(architecture).items():
        if given.get(option) != value:
            raise ValueError(
                f"the model's {name} has {option}={value}, not {given.get(option)}: give the network as it "
                "was in training. `network` may name an instance, as module:variable"
            )
    return module


def architecture_of(module: nn.Module) -> dict[str, object]:
    """Its name and fields. One that TOML cannot hold, such as a function, is described, as in `<relu>`."""
    names = [field.name for field in dataclasses.fields(module) if field.name not in ("parent", "name")]
    return {"name": name_of(module)} | {name: _stored(getattr(module, name)) for name in names}


def one_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _imported(name: str) -> object:
    """What `module:attribute` names. As with `python -m`, the current directory is searched first."""
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name) or ".py:" in name:
        raise ValueError(
            f"unknown network {name!r}: give {', '.join(BUILT_IN)}, or module:Class, such as mynets:Net for "
            "the class Net in mynets.py"
        )
    sys.path.insert(0, here := str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # The user's module may raise anything.
        raise ValueError(f"cannot import the network {name}: {one_line(error)}") from error
    finally:
        # Last, it still serves the module's own late imports, and shadows no library that we import later.
        sys.path.remove(here)
        if here not in sys.path:
            sys.path.append(here)


def _options(architecture: Architecture) -> dict[str, object]:
    """The architecture's options, with tuples in place of the lists that JSON and TOML give."""
    return {name: _stored(value) for name, value in architecture.items() if name != "name"}


def _stored(value: object) -> object:
    """`value` if it is plain: a finite number, text, or a sequence of plain values. Else its description."""
    if isinstance(value, list | tuple):
        items = tuple(map(_stored, value))
        return f"<{', '.join(map(str, items))}>" if any(map(_is_description, items)) else items
    if isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, nn.Module):
        return f"<{type(value).__name__} {_options(architecture_of(value))}>"
    if isinstance(value, Mapping):
        return f"<{ {str(key): _stored(each) for key, each in value.items()} }>"
    if value is None or isinstance(value, float):
        return f"<{value}>"
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _is_description(value: object) -> bool:
    return isinstance(value, str) and value.startswith("<")
