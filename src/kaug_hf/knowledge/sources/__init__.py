"""Readers that turn files into store entries."""
