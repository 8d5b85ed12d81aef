"""The report: static pages that account for a whole trial."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from cohort_engine.engine.driver import Driver
from cohort_engine.pipeline.analyses import storage
from cohort_engine.pipeline.reading import Reader
from cohort_engine.pipeline.report.destinations import FIRST_PAGE, InStore, require_empty, write_folder
from cohort_engine.report.design import design_digest
from cohort_engine.schema.errors import UsageError
from cohort_engine.schema.places import absolute
from cohort_engine.store.files import sha256

if TYPE_CHECKING:
    from cohort_engine.pipeline.report.site import Site


def write_report(reader: Reader, driver: Driver, output: Path | None = None, *, unmask: bool = False) -> str:
    """Returns the address of the first page. Without `output`, it brings the store's own report up to date."""
    if output is not None:
        folder = _checked_folder(reader, output)
        write_folder(folder, _site(reader, driver, unmask=unmask, is_in_store=False)[0].gather())
        return str(folder / FIRST_PAGE)
    if unmask or reader.at:
        raise UsageError(
            "The store's own report is always masked and current, so one that is unmasked or at a lock "
            "needs a folder of its own. Name a new one with --output."
        )
    analyses = {name: one.folder.folder for name, one in storage.stored(reader).items()}
    basis = sha256(json.dumps([design_digest(), reader.snapshot.files, analyses], sort_keys=True).encode())
    destination = InStore(reader.store.root)
    if not destination.is_current(basis):
        site, is_settled = _site(reader, driver, unmask=False, is_in_store=True)
        linked = {record.key for record in site.records.figures.values()}
        destination.write(site.gather(), linked, basis if is_settled else None)
    return destination.address


def _checked_folder(reader: Reader, output: Path) -> Path:
    folder = absolute(output)
    if isinstance(folder, str):
        raise UsageError("A report is written to a folder on a disk. Name one, and copy it to S3 afterwards.")
    if folder.is_relative_to(reader.store.root.address()):
        raise UsageError("That folder is inside the store. Name another, or leave out --output for the store's report.")
    require_empty(folder)
    return folder


def _site(reader: Reader, driver: Driver, *, unmask: bool, is_in_store: bool) -> "tuple[Site, bool]":
    """With whether the tables list all the figures. Any others may have failed, and `run` tries them again."""
    from cohort_engine.pipeline.report.records import Records
    from cohort_engine.pipeline.report.site import Site
    from cohort_engine.pipeline.report.trial import Trial

    trial, records = Trial(reader, unmask=unmask), Records(reader)
    unlisted = [one for one in trial.scans["scan_id"][trial.scans["qc"].notna()] if one not in records.figures]
    records.draw_missing(unlisted, driver)
    return Site(trial, records, is_in_store=is_in_store), not unlisted
