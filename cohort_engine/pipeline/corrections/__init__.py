"""A reviewer's corrections. Planning needs `state` and `actions` needs a plan, so nothing is imported here."""
