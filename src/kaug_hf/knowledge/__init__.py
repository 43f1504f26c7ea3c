"""Stores of knowledge, and retrieval from them."""
