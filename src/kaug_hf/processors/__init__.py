"""Pixels and tokens."""
