"""Results that are written once, and snapshots of tables. A crash at any moment leaves the store whole."""

from cohort_engine.store.folder import Folder, open_folder
from cohort_engine.store.results import Record, Results
from cohort_engine.store.root import FORMAT_VERSION, Store
from cohort_engine.store.snapshots import Series, Snapshot

__all__ = ["FORMAT_VERSION", "Folder", "Record", "Results", "Series", "Snapshot", "Store", "open_folder"]
