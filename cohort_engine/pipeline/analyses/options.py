"""What each analysis can be asked. All of it is stored with the results."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.schema.section import Section
from cohort_engine.stats.contrasts import MOST_PERMUTATIONS
from cohort_engine.stats.subjects import MOST_FOLDS

MOST_GROUPS = 12


def _several(value: Any) -> Any:
    listed = [value] if isinstance(value, str | int | float) else value
    return tuple(dict.fromkeys(str(item).lower() if isinstance(item, bool) else item for item in listed or ()))


Names = Annotated[tuple[str, ...], BeforeValidator(_several), Field(max_length=200)]
Folds = Annotated[int | None, Field(ge=3, le=MOST_FOLDS)]
Unit = Literal["subject", "eye"]


class Options(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")
    where: str | None = None
    include_unreviewed: bool = False
    allow_mixed: Names = ()
    seed: int = Field(default=0, ge=0, lt=2**32)


class Adjusted(Options):
    covariates: Names = ()
    factors: Names = ()


class Compare(Adjusted):
    group: str
    columns: Names = ()
    on: Literal["residuals", "sectors"] | None = None
    groups: Names = ()
    unit: Unit = "subject"
    permutations: int = Field(default=10_000, ge=0, le=MOST_PERMUTATIONS)
    equal_variance: bool = False


class Correlate(Options):
    columns: Names = Field(min_length=1, max_length=60)
    against: Names = ()
    unit: Unit = "subject"


class Normative(Adjusted):
    reference: str
    columns: Names = ()
    on: Literal["residuals", "sectors"] | None = None
    components: int = Field(default=4, ge=0, le=50)
    unit: Unit = "subject"


class Classify(Adjusted):
    group: str
    columns: Names = ()
    on: Literal["both", "residuals", "momenta", "sectors"] | None = None
    groups: Names = ()
    match: str | None = None
    caliper: float = Field(default=5.0, ge=0)
    epsilons: tuple[float, ...] = ()
    folds: Folds = None
    unit: Unit = "subject"


class Severity(Options):
    grade: str
    columns: Names = ()
    method: Literal["forest", "knn"] = "forest"
    second_grade: str | None = None
    train_where: str | None = None
    test_share: float = Field(default=0.0, ge=0, le=0.9)
    trees: int = Field(default=1000, ge=10, le=10_000)
    neighbours: int = Field(default=15, ge=1, le=1000)
    folds: Folds = None
    unit: Unit = "subject"


class Trend(Adjusted):
    columns: Names = Field(min_length=1)
    arm: str = "arm"
    groups: Names = ()
    covariance: Literal["unstructured", "visit_variances", "nested", "intercepts"] | None = None


class Repeatability(Options):
    columns: Names = Field(min_length=1)


class Apply(Options):
    model: str


KINDS: dict[str, type[Options]] = {
    kind.__name__.lower(): kind
    for kind in (Compare, Correlate, Normative, Classify, Severity, Trend, Repeatability, Apply)
}


def check_options(kind: str, given: Mapping[str, Any]) -> Options:
    known = KINDS[kind].model_fields
    for name in given:
        if name not in known:
            raise UsageError(f"`{kind}` has no option {name!r}. {suggest(name, known)}")
    if given.get("on") and given.get("columns"):
        raise UsageError("Give either `on` or `columns`, not both.")
    try:
        return KINDS[kind].model_validate(given)
    except ValidationError as error:
        faults = (f"  {fault['loc'][0]}: {fault['msg']}." for fault in error.errors())
        raise UsageError("\n".join([f"The options of `{kind}` are wrong:", *faults])) from None
