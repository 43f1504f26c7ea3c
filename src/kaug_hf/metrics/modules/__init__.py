"""Modules for the `evaluate` library. It copies each file elsewhere, so imports are absolute."""
