"""The few hot primitives, each with a Numba body and a CUDA one. Everything above them is ordinary array code."""

from cohort_engine.backend.card import activate_cuda

__all__ = ["activate_cuda"]
