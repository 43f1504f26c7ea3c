"""What the encoder-decoder captioners have in common, above their layers."""
