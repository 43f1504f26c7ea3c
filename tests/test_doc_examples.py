"""Every page's Python blocks and `kaug` lines, run from top to bottom on tiny stand-ins.

A page starts with the files of `stand_ins.py`, less those that it writes, and with no Python names.
Its Hub is on loopback, and the presets are shrunk as they are read.
"""

import ast
import re
import runpy
import shlex
import shutil
import socket
import sys
import tomllib
from pathlib import Path

import fake_hub
import huggingface_hub
import pytest
import stand_ins
import typer
from accelerate.commands.launch import launch_command_parser
from torch.distributed.run import get_args_parser
from transformers.utils.hub import hf_api

from kaug_hf.cli.main import app
from kaug_hf.modeling.kaug import naming
from kaug_hf.training.presets import preset_names

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("hub_cards/*.md")])
}
SHELL, DATA = {"sh", "bash"}, {"csv", "json", "text"}
LAUNCHERS = {"torchrun": get_args_parser, "accelerate launch": launch_command_parser}
OTHER_PROGRAMS = {"export", "hf", "make", "pip", "pytest", "python", "sudo"}
OUTPUT = re.compile(r"--(?:output|output-dir|plot) (\S+)")
# A line that holds one of these is only parsed.
NOT_RUN = {
    "kaug demo": "it serves until it is stopped",
    "kaug convert": "it needs the authors' weights",
    "--features": "it needs a converted model",
    "--metric": "it needs Java",
}
# What a page's Python prints, with the value of each bare expression, as in a notebook.
SHOWS = {
    "README.md": r"\[\{'generated_text': .+\}\]\n\[.+\]",
    "docs/clmiu.md": r"tensor\(\[\[0\.\d+, 0\.\d+\],\s+\[0\.\d+, 0\.\d+\]\]",
    "docs/datasets.md": r"<PIL\.Image\.Image image mode=RGB .+ \['The \w+ is \w+\.', ",
    "docs/evaluation.md": r"'accuracy': .+'cider': .+'perception': ",
    "docs/explain.md": r"\n.+ \d\.\d+(e-\d+)? \d\.\d+",
    "docs/haav.md": r"^\[['\"]",
    "docs/hub.md": r"you/my-captioner/commit/.+you/my-store/commit/",
    "docs/knowledge.md": rf"^KnowledgeStore\({len(stand_ins.WORDS) + 2} entries",
    "docs/scoring.md": r"'bleu1': .+'chair_s': 100\.0.+'eval_cider': ",
    **{page: r"^\[\{'generated_text': " for page in PAGES if page.startswith("hub_cards/")},
}


def blocks(page):
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", PAGES[page], re.DOTALL | re.MULTILINE)


def commands(block):
    """Each line's words, less its comment and any variables set before it."""
    lines = (re.sub(r"^(\w+=\S+ +)+", "", line) for line in block.replace("\\\n", " ").splitlines())
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def parse(arguments):
    """Have the real parser read `kaug`'s arguments, and run nothing."""
    command, words = typer.main.get_command(app), list(arguments)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context("kaug", words)


def for_one_process(words):
    """A launcher's line as a plain `kaug` line. tests/distributed starts real processes."""
    for launcher, parser in LAUNCHERS.items():
        if shlex.join(words).startswith(launcher):
            launch = parser().parse_args(words[len(launcher.split()) :])
            assert (launch.module, launch.training_script) == (True, "kaug_hf")
            words = ["kaug", *launch.training_script_args]
            if "--deepspeed" in words:
                at = words.index("--deepspeed")
                assert words[at + 1] in preset_names("training/deepspeed")
                del words[at : at + 2]
    return words


def run_line(words, kaug, hub):
    words = [re.sub(r"^https?://[^/]+", hub.url, word) for word in words]  # a judge's, for one
    line = shlex.join(words)
    if line.startswith("python training/"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", words[1:])
            runpy.run_path(str(ROOT / words[1]), run_name="__main__")
        assert Path(words[-1], "model.safetensors").is_file(), line
    elif words[0] != "kaug":
        assert words[0] in OTHER_PROGRAMS, f"no test knows how to run {line}"
    elif any(mark in line for mark in NOT_RUN):
        parse(words[1:])
    else:
        status, out, errors = kaug(*words[1:])
        assert status == 0, f"{line}\n{errors}"
        made = [
            *map(Path, OUTPUT.findall(line)),
            *(Path(words[2]).glob("*.txt") if "--sidecar" in line else ()),
        ]
        assert out or made, f"{line} gave nothing"
        for path in made:
            assert any(path.iterdir()) if path.is_dir() else path.stat().st_size, f"{line} left {path} empty"
        for name in re.findall(r"--hub_model_id (\S+)", line):
            assert hub.repos[name].private
            assert {"README.md", "config.json"} <= set(hub.repos[name].files)


def run_python(code, names, page):
    for statement in ast.parse(code).body:
        exec(compile(ast.Interactive([statement]), f"a block of {page}", "single"), names)


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """Points this process at a loopback Hub that holds the stand-in models, and at no other host."""
    home, look_up = tmp_path_factory.mktemp("home"), socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"an example would contact {host}")
        return look_up(host, *arguments, **options)

    with fake_hub.serve() as hub, pytest.MonkeyPatch.context() as patch:
        hub.RequestHandlerClass = stand_ins.HubAndJudge
        patch.setattr(socket, "getaddrinfo", only_loopback)
        patch.delenv("KAUG_JUDGE_KEY", raising=False)
        patch.setenv("HF_TOKEN", "hf_test")
        # The Hub's client has read its variables already.
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            patch.setattr(huggingface_hub.constants, name, value)
        for client in (huggingface_hub.hf_api.api, hf_api()):
            patch.setattr(client, "endpoint", hub.url)
        patch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(home / "assets"))
        patch.setattr("kaug_hf.hub.containment._hub_settings", {})
        patch.setattr("kaug_hf.training.presets.read_json", stand_ins.read_shrunk_preset)
        stand_ins.publish_models(hub, home / "models")
        patch.setattr("kaug_hf.knowledge.store.BUNDLED_FOLDER", stand_ins.save_bundled_store(home))
        patch.setattr(naming, "_bundled", naming._bundled.__wrapped__)  # or later tests would get ours
        yield hub


@pytest.fixture(scope="module")
def files(hub, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("files"))
        stand_ins.save_files()
    return folder


@pytest.mark.hub
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_a_page_runs(page, hub, files, kaug, capsys, tmp_path, monkeypatch):
    written = OUTPUT.findall("".join(code for _, code in blocks(page)))
    shutil.copytree(files, tmp_path, dirs_exist_ok=True, ignore=lambda at, _: written * (at == str(files)))
    monkeypatch.chdir(tmp_path)
    names, shown = {}, ""
    for language, code in blocks(page):
        assert language in {"python", *SHELL, *DATA}, "say what the block holds, so that it is run"
        if language == "python":
            run_python(code, names, page)
            shown += capsys.readouterr().out
        elif language in SHELL:
            for words in commands(code):
                run_line(for_one_process(words), kaug, hub)
    assert re.search(SHOWS.get(page, ""), shown, re.DOTALL), shown


def test_the_scripts_extras_and_targets_that_pages_name_exist():
    text = "\n".join(PAGES.values())
    for script in re.findall(r"\b(?:benchmarks|training|tests)/\w+\.py", text):
        assert (ROOT / script).is_file() or (ROOT / "src/kaug_hf" / script).is_file()
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for named in re.findall(r"(?:kaug_hf|'\.)\[([\w,-]+)\]|`([\w-]+)` extra", text):
        assert set("".join(named).split(",")) <= set(extras)
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:`|sh\n|^)make ([\w-]+)(?:`| *#|$)", text, re.MULTILINE)) <= set(targets)
