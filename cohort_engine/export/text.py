"""Users' text, made safe for a spreadsheet's cell and for a file's name."""

import hashlib
import re
from typing import Any

_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def never_a_formula(value: Any) -> Any:
    """For a CSV cell: text that a spreadsheet would run gains a leading apostrophe."""
    is_risky = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_risky else value


def safe_file_name(name: str) -> str:
    """The name itself where every system allows it. Otherwise a digest keeps different names apart."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip(".-")[:100]
    if plain and plain == name and not _WINDOWS_DEVICE.fullmatch(name):
        return name
    return f"{plain.replace('.', '_')}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
