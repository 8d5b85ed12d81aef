"""The local review page: a thin server over `Cohort`."""

from cohort_engine.review.server import Server, serve

__all__ = ["Server", "serve"]
