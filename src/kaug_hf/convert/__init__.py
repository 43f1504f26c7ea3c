"""Converting the HAAV and Xmodal-Ctx authors' checkpoints."""
