"""`python -m kaug_hf`, which is how torchrun and accelerate start the command."""

from kaug_hf.cli.main import main

main()
