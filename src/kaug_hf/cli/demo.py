"""`kaug demo`."""

import os
import tempfile
from typing import Annotated

import typer

from kaug_hf.cli.options import Knowledge, Model
from kaug_hf.explain.demo import import_gradio, launch
from kaug_hf.inference.loading import OWN, load


def demo(
    model: Model = None,
    knowledge: Knowledge = OWN,
    port: Annotated[int | None, typer.Option(min=1, max=65535, show_default="7860 or the next free")] = None,
) -> None:
    """Serve a page, to this machine only, that explains the photos you drop in."""
    # Gradio would keep uploads in a folder that other users can read.
    with tempfile.TemporaryDirectory(prefix="kaug-demo-") as uploads:
        os.environ["GRADIO_TEMP_DIR"] = uploads
        import_gradio()  # a missing extra is reported before the wait for the model
        page = launch(*load(model, knowledge), port)
        print(f"Open {page.local_url} and stop with Ctrl+C", flush=True)
        page.block_thread()
