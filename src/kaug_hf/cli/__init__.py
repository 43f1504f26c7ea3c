"""The `kaug` command: it parses, calls the library and prints."""
