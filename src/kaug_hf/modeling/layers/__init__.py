"""Small modules that the captioners share. None of them knows a model family."""
