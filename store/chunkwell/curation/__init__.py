"""Queries, Arrow and pandas, saved views, and the diffs and merges of branches."""
