"""`cohort.stats`. Each analysis's options are the fields of its class in `options`."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cohort_engine.pipeline.analyses import storage
from cohort_engine.pipeline.analyses.storage import Analysis

if TYPE_CHECKING:
    from collections.abc import Sequence

    from distributed import Client

    from cohort_engine.pipeline.reading import Reader

    Names = str | Sequence[str]
    Cluster = Client | str | None


class Analyses:
    """Every analysis also takes `name`, `where`, `include_unreviewed`, `allow_mixed` and `seed`."""

    def __init__(self, reader: "Reader") -> None:
        self._opened = reader

    @property
    def _reader(self) -> "Reader":
        """Each call sees the store as it is then."""
        return type(self._opened)(self._opened.store, self._opened.at)

    def compare(self, group: str, columns: "Names" = (), *, client: "Cluster" = None, **options: Any) -> Analysis:
        """Means of, and tests between, the groups in the column `group`: of `columns`, or else at every vertex."""
        return self._run("compare", client, group=group, columns=columns, **options)

    def correlate(self, columns: "Names", against: "Names" = (), **options: Any) -> Analysis:
        """Pearson's and Spearman's coefficients of `columns` with each of `against`, or else with each other."""
        return self._run("correlate", None, columns=columns, against=against, **options)

    def normative(self, reference: str, columns: "Names" = (), *, client: "Cluster" = None, **options: Any) -> Analysis:
        """z-scores against the rows that meet the SQL condition `reference`, and principal components."""
        return self._run("normative", client, reference=reference, columns=columns, **options)

    def classify(self, group: str, columns: "Names" = (), *, client: "Cluster" = None, **options: Any) -> Analysis:
        """Regularised LDA of the classes in the column `group`, under nested cross-validation."""
        return self._run("classify", client, group=group, columns=columns, **options)

    def severity(self, grade: str, columns: "Names" = (), **options: Any) -> Analysis:
        """Learn the column `grade` from features, and score every row."""
        return self._run("severity", None, grade=grade, columns=columns, **options)

    def trend(self, columns: "Names", arm: str = "arm", **options: Any) -> Analysis:
        """Each visit's difference between arms, from a mixed model that adjusts for baseline."""
        return self._run("trend", None, columns=columns, arm=arm, **options)

    def repeatability(self, columns: "Names", **options: Any) -> Analysis:
        """The ICC and coefficient of variation among repeat scans of an eye at a visit."""
        return self._run("repeatability", None, columns=columns, **options)

    def apply(self, model: str | Path, *, client: "Cluster" = None, **options: Any) -> Analysis:
        """Score rows with a frozen model: the name of an analysis in this store, or a file from `save_model`."""
        return self._run("apply", client, model=str(model), **options)

    def get(self, name: str) -> Analysis:
        return storage.find(self._reader, name)

    def list(self) -> Any:
        """The `analyses` table, as a pyarrow Table."""
        return storage.analysis_tables(self._reader)["analyses"]()

    def _run(self, kind: str, client: "Cluster", /, **given: Any) -> Analysis:
        from cohort_engine.pipeline.analyses.options import check_options
        from cohort_engine.pipeline.analyses.study import Study

        options = check_options(kind, given)
        with self._opened.store.writing(), Study(self._reader, kind, options, client) as study:
            import_module(f"{__package__}.{kind}").run(study, options)
            return study.save()
