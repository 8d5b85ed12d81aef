"""The atlas's kernels on a card, against one CPU core, and against blocked JAX and PyKeOps on the same card.

Every point has momenta, as the peers need. Each contender's arrays are on its device before the clock starts, and its
answer is checked against the CPU's in float64.
"""

import os
import statistics
import time
from functools import partial

import keops_peer
import numpy as np

from cohort_engine.backend import pairs
from cohort_engine.backend.card import find_gpu
from cohort_engine.device import to_device, to_host
from cohort_engine.fshape.varifold import Metric, Targets

TOLERANCE = 1e-4  # Of the largest value. A peer that is further off is not counted.


def median_ms(call):
    call()
    times = []
    while len(times) < 3 or (sum(times) < 0.2 and len(times) < 100):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def ours(name, arrays, scales):
    if name == "varifold_sums":
        return pairs.varifold_sums(*arrays, "binet", 1.0)
    return getattr(pairs, name)(*arrays, scales, arrays[0].shape[1])


def time_ours(name, arrays, scales, dry_run):
    arrays, runtime = [to_device(array) for array in arrays], find_gpu()[0].cuda.runtime
    kernel = partial(ours, name, arrays, scales)
    return median_ms(lambda: (kernel(), runtime.deviceSynchronize())), to_host(kernel())


def time_jax(name, arrays, scales, dry_run):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import jax_peer

    if jax.default_backend() != "gpu" and not dry_run:
        raise RuntimeError("JAX sees no GPU")
    arrays, options = [jax.device_put(array) for array in arrays], {} if name == "varifold_sums" else {"scales": scales}
    times = []
    # The widest block keeps a batch's pairs within about 2 GB for each array.
    for block in (32,) if dry_run else (256, 1024) if len(arrays[0]) > 1 else (1024, arrays[0].shape[1]):
        kernel = partial(jax.jit(jax.vmap(partial(getattr(jax_peer, name), block=block, **options))), *arrays)
        times.append(median_ms(lambda kernel=kernel: kernel().block_until_ready()))
    return min(times), np.asarray(kernel())


def time_keops(name, arrays, scales, dry_run):
    if dry_run:
        from pykeops.numpy import Genred

        wait, fetch = (lambda: None), np.asarray
    else:
        import pykeops
        import torch
        from pykeops.torch import Genred

        if not pykeops.config.gpu_available:
            raise RuntimeError("PyKeOps sees no GPU")
        arrays = [torch.as_tensor(array, device="cuda") for array in arrays]
        wait, fetch = torch.cuda.synchronize, lambda result: result.cpu().numpy()
    # Without a batch axis KeOps takes its quicker path.
    single = len(arrays[0]) == 1
    arguments = [array[0] if single else array for array in arrays] + [scales] * (name != "varifold_sums")
    kernel = partial(getattr(keops_peer, name), Genred, *arguments)
    return median_ms(lambda: (kernel(), wait())), fetch(kernel()[None] if single else kernel())


def problems(shapes, settings):
    momenta, weights = np.random.default_rng(0).normal(0, 0.01, (2, len(shapes), len(shapes[0].vertices), 6))
    states = np.concatenate([[shape.vertices for shape in shapes], momenta[..., :3]], axis=2)
    yield "right-hand side", "hamiltonian", (states,)
    yield "adjoint", "hamiltonian_adjoint", (states, weights)
    for sigma_g, sigma_f in (settings.data_scales_mm[0], settings.data_scales_mm[-1]):
        faces = to_host(Targets.of(shapes, Metric(sigma_g, sigma_f)).rows)
        yield f"fvarifold at sigma_g {sigma_g}", "varifold_sums", (faces, np.roll(faces, 1, axis=0))


def time_kernels(shapes, settings, dry_run):
    scales, rows, unavailable = settings.deformation_scales_mm, [], {}
    for title, name, arrays in problems(shapes, settings):
        (expected,) = ours(name, [array[:1].astype(np.float64) for array in arrays], scales)
        arrays = [np.ascontiguousarray(array, np.float32) for array in arrays]
        cpu_ms = median_ms(partial(ours, name, [array[:1] for array in arrays], scales))
        for n_eyes in (1, len(shapes)):
            row = {"kernel": title, "eyes": n_eyes, "size": arrays[0].shape[1], "cpu_core_ms_an_eye": cpu_ms}
            for who, timer in {"ours": time_ours, "jax": time_jax, "pykeops": time_keops}.items():
                if who in unavailable:
                    continue
                try:
                    row[f"{who}_ms"], answer = timer(name, [array[:n_eyes] for array in arrays], scales, dry_run)
                except Exception as error:
                    if who == "ours":
                        raise
                    unavailable[who] = f"{type(error).__name__}: {error}"
                    continue
                row[f"{who}_error"] = float(np.abs(answer[0] - expected).max() / np.abs(expected).max())
            peers = [row[f"{who}_ms"] for who in ("jax", "pykeops") if row.get(f"{who}_error", 1) < TOLERANCE]
            rows.append(row | {"best_peer_over_ours": min(peers) / row["ours_ms"] if peers else None})
    return {"rows": rows, "unavailable": unavailable, "passed": all(row["ours_error"] < TOLERANCE for row in rows)}
