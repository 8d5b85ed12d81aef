"""HTML from templates. Everything put into one is escaped."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from cohort_engine.export.text import safe_file_name
from cohort_engine.report import accounting, measures
from cohort_engine.report.methods import count
from cohort_engine.schema.version import __version__

_HERE = Path(__file__).parent
ASSETS = ("report.css", "scans.js")


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def asset(name: str) -> bytes:
    return (_HERE / "templates" / name).read_bytes()


@cache
def page_stem(scan_id: str) -> str:
    """The digest keeps apart ids that differ only in case, as some file systems would not."""
    return f"{safe_file_name(scan_id)[:60].replace('.', '_')}-{hashlib.sha256(scan_id.encode()).hexdigest()[:10]}"


def _number(value: float | None, decimals: int = 0, sign: str = "") -> str:
    return "–" if value is None else f"{value:{sign}z,.{decimals}f}".replace("-", "−")


def _coded(message: str) -> Markup:
    """Messages put a column's or a command's name in backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(message))))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "page": lambda scan_id: page_stem(scan_id) + ".html", "of": count}
    environment.filters["measured"] = lambda row: {name for name, value in row.items() if value is not None}
    environment.filters["coded"] = _coded
    environment.filters["when"] = lambda moment: f"{moment[:10]} {moment[11:16]} UTC"
    environment.globals |= {
        "version": __version__,
        "HEADLINES": measures.HEADLINES,
        "BY_SECTOR": measures.BY_SECTOR,
        "SECTORS": measures.SECTORS,
        "OUTCOMES": accounting.OUTCOMES,
        "OUTCOME_NAMES": accounting.OUTCOME_NAMES,
    }
    return environment
