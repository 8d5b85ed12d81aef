"""Estimators and tests on arrays. The subject, never the eye or the visit, is the unit of evidence.

Import from its modules: some need scikit-learn, which is slow to load.
"""
