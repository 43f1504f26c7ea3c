"""Loading any model and generating from it."""
