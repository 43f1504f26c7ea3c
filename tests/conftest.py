import functools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import tiny
import torch

import kaug_hf
from kaug_hf.cli.main import main


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs ../shared/data")
    return folder


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    return tiny.save_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return tiny.save_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="session")
def store(siglip):
    words = ["dog", "red bus", "lamp", "wine glass", "tree", "boat", "kite", "bread", "clock", "horse"]
    return kaug_hf.build_store([kaug_hf.Entry(word, "object") for word in words], siglip)


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    """The folder of a tiny stock model of the given kind."""
    return functools.cache(lambda kind: tiny.save_host(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture(scope="session")
def kaug_checkpoint(tmp_path_factory, host, store):
    folder = tmp_path_factory.mktemp("kaug")
    for part in kaug_hf.load(host("idefics3"), store, device="cpu", dtype=torch.float32):
        part.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def kaug(capsys):
    """Runs the command in this process, and returns its exit status, output and error output."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def python(tmp_path):
    """Runs code in a fresh process, outside the checkout, and returns what it printed."""

    def run(code, **environment):
        variables = {**os.environ, "HF_MODULES_CACHE": str(tmp_path / "modules"), **environment}
        command = [sys.executable, "-c", textwrap.dedent(code)]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, input="")
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def detr(tmp_path_factory):
    return tiny.save_detr(tmp_path_factory.mktemp("detr"))
