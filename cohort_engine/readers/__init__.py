"""Scans and manifests, from files into the product's own frame."""
