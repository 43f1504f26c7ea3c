"""The model families and the parts they share."""
