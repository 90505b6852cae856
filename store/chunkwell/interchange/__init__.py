"""Converts columns between stored samples and NumPy, Arrow, pandas and JSON."""
