"""The `kaug` command. Exit status: 0 done, 1 some inputs failed, 2 bad usage."""

import atexit
import errno
import gc
import sys

import transformers
import typer

from kaug_hf import distributed
from kaug_hf.cli import store
from kaug_hf.cli.ask import ask
from kaug_hf.cli.caption import caption
from kaug_hf.cli.convert import convert
from kaug_hf.cli.demo import demo
from kaug_hf.cli.evaluate import evaluate
from kaug_hf.cli.explain import explain
from kaug_hf.cli.match import match
from kaug_hf.cli.score import score
from kaug_hf.cli.train import CONTEXT_SETTINGS, train
from kaug_hf.errors import InputError


def _finish(some_failed: bool | None) -> None:
    """Takes what a command returned. Exiting with the processes' group still open can abort."""
    distributed.leave()
    if some_failed:
        raise typer.Exit(1)


app = typer.Typer(
    help="Vision-language models that look things up.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    result_callback=_finish,
)
for command in (caption, ask, match, explain, demo, evaluate, score, convert):
    app.command()(command)
app.command(context_settings=CONTEXT_SETTINGS)(train)
app.add_typer(store.app, name="store")


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # a process of our own, which need not search its modules for garbage, even to exit
        gc.freeze()
        atexit.register(gc.freeze)
    # A bar for a second's loading is noise.
    transformers.logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **{**options, "delay": 5}))
    try:
        app(arguments, prog_name="kaug")
    except InputError as error:
        print(f"kaug: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        if not (error.filename or is_full):
            raise
        fix = "free some space" if is_full else "check the path and its permissions"
        print(f"kaug: {error.filename or 'cannot write'}: {error.strerror}; {fix}", file=sys.stderr)
        sys.exit(2)
