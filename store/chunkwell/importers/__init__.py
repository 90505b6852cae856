"""Imports users' files and Python sources as the rows of a dataset."""
