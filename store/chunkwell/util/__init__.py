"""Helpers that know nothing of datasets."""
