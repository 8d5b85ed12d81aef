"""What a report may not show. When in doubt it withholds, since a reader cannot be masked again."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

import pandas as pd

WITHHELD = "Withheld: it mentions a masked covariate."
_PATH = re.compile(r"""(?<![\w/])(?:[A-Za-z]:[\\/]|\\\\|[a-z][a-z0-9]+://|[~.]*/(?=[^\s/]+/))[^'"\n]*""")
_MOST_WORDS = 16
_SHORTEST_TELLING_VALUE = 3  # Shorter ones, like numbers, turn up in any text.
# SQL can reach a column without naming it: by a pattern or a position, as a whole row, or through another table.
_INDIRECT_SQL = re.compile(
    r"\bselect\b|\bfrom\b|\bcolumns\s*\(|#\d|\b(?:visits|features|scans)\b(?!\s*\.\s*[\w\"])", re.I
)
_CONDITIONS = ("where", "reference", "train_where")


class Mask:
    def __init__(self, names: Iterable[str], scans: pd.DataFrame) -> None:
        self._names = _phrases(names)
        self.columns = [name for name in scans.columns if self.hides(name)]
        values = {value for name in self.columns for value in scans[name].unique() if isinstance(value, str)}
        self._phrases = self._names | _phrases(value for value in values if len(value) >= _SHORTEST_TELLING_VALUE)

    def hides(self, column: str) -> bool:
        """`arm` hides `treatment_arm` too."""
        return _holds(column, self._names)

    def is_mentioned(self, text: str) -> bool:
        """Whether it holds a masked column's name, or one of its values, as whole words."""
        return _holds(text, self._phrases)

    def clean(self, text: str) -> str:
        """Free text, as it may be shown."""
        return WITHHELD if self.is_mentioned(text) else without_paths(text)

    def stands_in(self, column: str, scans: pd.DataFrame) -> bool:
        """Whether grouping by this column would be grouping by a masked one."""
        for masked in self.columns:
            known = scans[[masked, column]].dropna().drop_duplicates() if masked != column else None
            if known is None or (known[masked].nunique() > 1 and known[column].is_unique):
                return True
        return False

    def withheld_analyses(self, analyses: Mapping[str, Mapping[str, Any]], stale: set[str]) -> set[str]:
        """`analyses` holds each one's `about`, by name."""
        withheld = {name for name, about in analyses.items() if self._touches(name, about)}
        while True:
            more = {name for name in analyses.keys() - withheld if self._inherits(name, analyses, withheld, stale)}
            if not more:
                return withheld
            withheld |= more

    def _touches(self, name: str, about: Mapping[str, Any]) -> bool:
        typed = [name, *about["columns_read"], *_strings(about["settings"])]
        if any(map(self.is_mentioned, typed)) or _holds(about["sql"], self._names):
            return True
        conditions = " ".join(about["settings"].get(option) or "" for option in _CONDITIONS)
        return bool(self.columns) and bool(_INDIRECT_SQL.search(conditions))

    def _inherits(
        self, name: str, analyses: Mapping[str, Mapping[str, Any]], withheld: set[str], stale: set[str]
    ) -> bool:
        about = analyses[name]
        sources = set(about["scores_from"])
        # What it drew on may since have been replaced, or may come from another store.
        is_untraceable = bool(sources) and name in stale
        if about["kind"] == "apply":
            fits = {
                other
                for other, its in analyses.items()
                if its["kind"] != "apply" and its["model_id"] == about["model_id"]
            }
            sources, is_untraceable = sources | fits, is_untraceable or not fits
        return bool(sources & withheld) or (is_untraceable and bool(self.columns))


def without_paths(text: str) -> str:
    return _PATH.sub("[a path]", text)


def _words(text: str) -> list[str]:
    """`by_arm`, `byArm` and `arm2` all hold the word `arm`."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def _phrases(texts: Iterable[str]) -> set[str]:
    """Without their spaces and marks, so that `Study Arm` is `study_arm` and `StudyArm`."""
    return {"".join(_words(text)) for text in texts} - {""}


def _holds(text: str, phrases: set[str]) -> bool:
    words = _words(text)
    runs = (accumulate(words[start : start + _MOST_WORDS]) for start in range(len(words)))
    return bool(phrases) and not all(map(phrases.isdisjoint, runs))


def _strings(settings: Any) -> Iterator[str]:
    if isinstance(settings, str):
        yield settings
    elif isinstance(settings, Mapping | list):
        for value in settings.values() if isinstance(settings, Mapping) else settings:
            yield from _strings(value)
