"""Vision-language models that look things up."""
