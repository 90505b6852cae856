"""The `Storage` interface, through which all dataset I/O goes, and its implementations."""
