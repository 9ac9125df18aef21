"""Find a public name in the private module that defines it."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any


def lookup(package: str, name: str) -> Any:
    """Import ``name`` from whichever module below ``package`` defines it."""
    root = Path(__file__).parent.parent
    if not name.startswith("_"):
        for path in sorted(root.joinpath(*package.split(".")).rglob("_*.py")):
            if re.search(rf"^(def|class) {name}\b", path.read_text(), re.MULTILINE):
                module = ".".join(path.relative_to(root).with_suffix("").parts)
                return getattr(import_module(module), name)
    raise AttributeError(f"module {package!r} has no attribute {name!r}")
