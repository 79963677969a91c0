"""The type of what is stored as JSON or TOML."""

from typing import Any, TypeAlias

Record: TypeAlias = dict[str, Any]
"""Values by name, where each name has a type of its own: a manifest, a row of a log, a table of settings."""
