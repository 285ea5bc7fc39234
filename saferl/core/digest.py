"""The keys of caches, and the fingerprints that tell whether two things are the same."""

import hashlib
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def digest(*parts: object) -> str:
    """SHA-256. Bytes and arrays count by their content, and all else by its `repr`, which abridges arrays inside it."""
    import numpy as np

    total = hashlib.sha256()
    for part in parts:
        content = np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else part
        total.update(content if isinstance(content, bytes | memoryview) else repr(content).encode())
    return total.hexdigest()


def source_of(*packages: str) -> bytes:
    """The code of these packages of saferl, for the key of what that code computes."""
    return b"".join(file.read_bytes() for name in packages for file in sorted((_PACKAGE / name).rglob("*.py")))
