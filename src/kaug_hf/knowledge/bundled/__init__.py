"""The store of everyday words that ships with the package."""
