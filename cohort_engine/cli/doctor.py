"""The `doctor` command."""

from cohort_engine.cli.output import printable


def doctor() -> None:
    """Print versions, and check any GPU against the CPU."""
    from cohort_engine.pipeline.doctor import findings

    for label, finding in findings():
        print(f"{label:<26}{printable(finding)}", flush=True)
