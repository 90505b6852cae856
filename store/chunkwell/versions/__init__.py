"""Manifests, chunk tables and commits."""
