"""Turns row numbers into values, in four steps: plan, fetch, gather and decode."""
