"""Readers of photos, tables and captioned datasets."""
