import pytest

from cohort_engine.pipeline.stages.custom import code_digest


@pytest.mark.parametrize(
    "source",
    [
        "def f(scan): return N",
        "def f(scan, *, limit=N): return limit",
        "def f(scan, limits=[N]): return limits",
        "import numpy\nmask = numpy.array([N])\ndef f(scan): return [mask for _ in scan]",
        "def helper(): return N\ndef f(scan): return helper() or f(scan)",
        "import functools\n@functools.cache\ndef f(scan): return N",
        "import functools\nf = functools.partial(max, default=[N])",
        "class C:\n    def __call__(self, scan): return N\nf = C()",
    ],
)
def test_a_functions_digest_changes_with_it_and_only_then(source):
    def digest(number, lead=""):
        namespace = {"__name__": "script"}
        exec(lead + source.replace("N", str(number)), namespace)
        return code_digest(namespace["f"])

    assert digest(1) == digest(1, "# moved down\n") != digest(2)
