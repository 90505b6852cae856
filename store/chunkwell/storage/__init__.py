"""The one seam through which all I/O goes."""
