"""A page on this machine: drop in a photo, ask about it, and add knowledge of your own."""

import os
from functools import lru_cache
from html import escape
from pathlib import Path
from typing import Any

from kaug_hf.data.text import clean_text
from kaug_hf.errors import InputError, require
from kaug_hf.explain.run import explain
from kaug_hf.knowledge.build import build_store
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.store import KnowledgeStore

HOST = "127.0.0.1"
_EMPTY = (
    "<p style='padding:96px 24px;text-align:center;opacity:.7'>Drop in a photo to see its explanation.</p>"
)
_CSS = "footer {display: none !important} #report iframe {border-radius: 8px; min-height: 86vh}"


def import_gradio() -> Any:
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"  # parts of Gradio read only this
    return require("gradio", "demo")


def launch(model: Any, processor: Any, port: int | None = None) -> Any:
    """Serve the page on loopback, and return its `Blocks`, which has `local_url` and `close()`."""
    gr = import_gradio()
    from starlette.middleware import Middleware
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    page = _build(gr, model, processor)
    try:
        page.launch(
            server_name=HOST,
            server_port=port,
            share=False,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            prevent_thread_lock=True,
            quiet=True,
            theme=gr.themes.Base(
                primary_hue="teal", font=["system-ui", "sans-serif"], font_mono=["monospace"]
            ),
            css=_CSS,
            # A site that points its own name at loopback must not reach the page.
            app_kwargs={"middleware": [Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])]},
        )
    except OSError as error:
        raise InputError(f"cannot listen on port {port or 7860}; choose another with --port") from error
    return page


def _build(gr: Any, model: Any, processor: Any) -> Any:
    @lru_cache(maxsize=1)
    def extended(entries: tuple[Entry, ...]) -> KnowledgeStore | None:
        if not entries:
            return model.knowledge
        return build_store(entries, model.config.retriever_config.encoder, extend=model.knowledge)

    def respond(photo: str | None, question: str, facts: str, name: str, examples: list[str] | None) -> str:
        facts, name = facts or "", name or ""  # a box that was never touched gives None
        try:
            if not photo:
                raise InputError("there is no photo; drop one in")
            if bool(name.strip()) != bool(examples):
                raise InputError("teaching a name takes both the name and its photos; add the other")
            entries = [Entry(text) for text in map(clean_text, facts.splitlines()) if text]
            entries += [Entry(name, "name", photos=tuple(map(Path, examples)))] if examples else []
            store = extended(tuple(entries))
            return explain(photo, model, processor, question=question, knowledge=store)._repr_html_()
        except InputError as error:
            return f"<p role='alert' style='padding:96px 24px;text-align:center'>{escape(str(error))}</p>"

    with gr.Blocks(
        title="kaug demo", analytics_enabled=False, fill_width=True, delete_cache=(3600, 86400)
    ) as page:
        gr.Markdown("## Why did it say that?\nYour photos stay on this machine.")
        with gr.Row():
            with gr.Column(scale=1, min_width=300):
                # As a file, not gr.Image, so that photos open as they do in every other interface.
                photo = gr.File(label="Photo", height=150, elem_id="photo")
                question = gr.Textbox(
                    label="Question",
                    placeholder="Leave empty for a caption",
                    visible=model.config.model_type == "kaug",
                )
                facts = gr.Textbox(
                    label="Your own knowledge", placeholder="One entry a line, such as: moka pot", lines=3
                )
                with gr.Accordion("Teach a name", open=False):
                    name = gr.Textbox(label="Name", placeholder="Rex")
                    examples = gr.File(
                        label="About three photos of it", file_count="multiple", elem_id="examples"
                    )
                button = gr.Button("Explain", variant="primary")
            with gr.Column(scale=3, min_width=300):
                report = gr.HTML(_EMPTY, elem_id="report", padding=False)
        # One at a time, since each request lends the model its own store.
        gr.on(
            [photo.upload, question.submit, button.click],
            respond,
            [photo, question, facts, name, examples],
            report,
            concurrency_limit=1,
            scroll_to_output=True,
            trigger_mode="always_last",
        )
    return page
