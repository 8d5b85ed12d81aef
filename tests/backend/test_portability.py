"""No Arm machine is at hand, so the kernels are compiled for one, and run with no instruction beyond the baseline."""

import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding
from numba.core.dispatcher import Dispatcher

from cohort_engine.backend import parity
from cohort_engine.graphsearch import Gap, Step, SurfaceProblem, find_surfaces
from cohort_engine.measure import measure_with_arrays
from cohort_engine.schema.disc_settings import MeasureSettings
from tests.helpers import analyse, fields_of, small_cube

ROOT = Path(__file__).parents[2]
PROBLEMS = (*parity._imaging_problems(), *parity._pair_problems())


def use_every_kernel(folder):
    scan = analyse(folder, small_cube(0).image, fields_of(small_cube(0)))
    measures, _ = measure_with_arrays(scan, MeasureSettings())
    answers = {str(number): problem.solve(*problem.arrays) for number, problem in enumerate(PROBLEMS)}
    costs = np.random.default_rng(0).integers(100, size=(2, 9, 9, 20))
    answers["surfaces"] = find_surfaces(SurfaceProblem(costs, [Step(0, 0, low=-2, high=2), Gap(0, 1, low=3, high=9)]))
    return answers | {name: measures[name] for name in ("onh_volume_mm3", "prnfl_um", "prnfl_closest_um")}


def write_answers_and_llvm(folder):
    np.savez(folder / "answers.npz", **use_every_kernel(folder))
    for kernel in (found for found in gc.get_objects() if issubclass(type(found), Dispatcher)):
        if kernel.stats.cache_path:
            for number, text in enumerate(kernel.inspect_llvm().values()):
                (folder / f"{kernel.py_func.__name__}.{number}.ll").write_text(text)


@pytest.fixture(scope="module")
def generic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generic")
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(folder / "cache")}
    subprocess.run(
        [sys.executable, "-m", "tests.backend.test_portability", folder], env=environment, cwd=ROOT, check=True
    )
    return folder


@pytest.mark.slow
def test_a_baseline_cpu_gives_the_same_answers(generic, tmp_path):
    theirs = np.load(generic / "answers.npz")
    for name, ours in use_every_kernel(tmp_path).items():
        tolerance = PROBLEMS[int(name)].tolerance if name.isdigit() else 1e-9
        np.testing.assert_allclose(theirs[name], ours, rtol=0, atol=tolerance * np.abs(ours).max(), err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
def test_every_kernel_compiles_for_arm(generic, triple):
    sources = "".join(path.read_text() for path in (ROOT / "cohort_engine").rglob("*.py"))
    assert {path.name.split(".")[0] for path in generic.glob("*.ll")} == set(re.findall(r"@kernel\ndef (\w+)", sources))
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(opt=1)
    for path in generic.glob("*.ll"):
        text = path.read_text()
        assert not re.search(r"llvm\.x86|\basm\b|x86_fp80", text), path.name
        module = binding.parse_assembly(text)
        module.triple, module.data_layout = triple, str(machine.target_data)
        assembly = machine.emit_assembly(module)
        if path.name.startswith("varifold"):
            assert re.search(r"fmla.*\.(4s|2d)", assembly), "It should use vectors."


if __name__ == "__main__":
    write_answers_and_llvm(Path(sys.argv[1]))
