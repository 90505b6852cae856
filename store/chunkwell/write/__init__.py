"""Turns rows into chunks, and commits them."""
