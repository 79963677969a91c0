"""The hash that fingerprints are made with. Stored runs hold its values, so it never changes."""

import hashlib
import json


def digest(*values: object) -> str:
    """The SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
