"""The stages, and how a trial's scans are planned, run and tabulated."""
