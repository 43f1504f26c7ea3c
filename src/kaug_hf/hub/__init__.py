"""What a checkpoint needs to travel."""
