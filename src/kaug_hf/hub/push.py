"""Uploading to the Hub: private unless asked otherwise, with a card, and with a list of what goes up."""

import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi
from tqdm.auto import tqdm

from kaug_hf.data.layouts import HUB_ID
from kaug_hf.errors import InputError, first_line
from kaug_hf.hub.cards import CARD_FILE, write_card
from kaug_hf.hub.files import fetch, read_json
from kaug_hf.hub.record import RECORD_FILE

# Left from an earlier model, these would be loaded with the new one, or go on sharing its captions.
_REPLACED = ("knowledge/*", "graph/*", "model*.safetensors*", "frozen.safetensors", "adapter_*", RECORD_FILE)


class Pushable:
    """`push_to_hub` for whatever has `save_pretrained`."""

    def push_to_hub(
        self, repo_id: str, private: bool | None = None, token: str | None = None, **options: Any
    ) -> CommitInfo:
        """Upload this with a card. A store may hold your own captions, so a new repository is private.

        Args:
            options: `revision`, `tags`, `max_shard_size`, and those of `HfApi.create_commit`.
        """
        saving = {key: options.pop(key) for key in ("max_shard_size",) if key in options}
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder, **saving)  # type: ignore[attr-defined]
            model = getattr(self, "model", self)  # a pipeline has one
            if source := getattr(model, "name_or_path", None):
                with suppress(InputError):  # only a trained model has a record
                    shutil.copy(fetch(source, RECORD_FILE, "model"), folder)
            return push_folder(Path(folder), repo_id, private=private, token=token, **options)

    def _push_saved(self, folder: str | Path, kwargs: dict[str, Any]) -> None:
        """For `save_pretrained(push_to_hub=True)`. The stock upload is public, and passes over the store."""
        options = {key: kwargs[key] for key in ("private", "token", "commit_message") if key in kwargs}
        self.push_to_hub(kwargs.get("repo_id", Path(folder).name), **options)


def push_folder(
    folder: Path,
    repo_id: str,
    *,
    only_recorded: bool = False,
    private: bool | None = None,
    token: str | None = None,
    revision: str | None = None,
    tags: list[str] | None = None,
    commit_message: str | None = None,
    **options: Any,
) -> CommitInfo:
    """Upload a saved model, processor or store in one commit.

    Args:
        only_recorded: Pass over any file that the folder's training record does not list.
    """
    if only_recorded:
        if not (folder / RECORD_FILE).is_file():
            raise InputError(f"{folder} has no {RECORD_FILE}; load its model and processor, and push those")
        files = [*read_json(folder / RECORD_FILE)["files"], RECORD_FILE]
    else:
        files = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    adapter = read_json(folder / "config.json").get("adapter") if "config.json" in files else None
    if adapter and (Path(adapter["base"]).exists() or not HUB_ID.fullmatch(adapter["base"])):
        raise InputError(
            f"this adapter's base, {adapter['base']}, is a folder that others cannot reach; "
            "train from the base's Hub id, or call merge_lora() and push the whole model"
        )
    api = HfApi(token=token)
    repo_id = open_repository(repo_id, private, token)
    with _naming_failure(repo_id):
        if revision and not revision.startswith("refs/pr"):
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        repo = api.model_info(repo_id, revision=revision)
        there = [file.rfilename for file in repo.siblings or ()]
        earlier = api.hf_hub_download(repo_id, CARD_FILE, revision=revision) if CARD_FILE in there else None
        card = write_card(
            folder, files, repo_id, earlier and Path(earlier).read_text(encoding="utf-8"), tags or []
        )
        stale = [
            name
            for name in there
            if "config.json" in files
            and name not in files
            and any(Path("/", name).match(f"/{one}") for one in _REPLACED)
        ]
        lines = [f"  {name} ({tqdm.format_sizeof((folder / name).stat().st_size, 'B')})" for name in files]
        lines += [f"  {CARD_FILE} (the card)", *(f"  {name} is removed" for name in stale)]
        audience = "private" if repo.private else "PUBLIC"
        print(f"Uploading to the {audience} repository {repo_id}:", *lines, sep="\n", file=sys.stderr)
        operations: list[Any] = [
            *(CommitOperationAdd(name, folder / name) for name in files),
            CommitOperationAdd(CARD_FILE, card.encode()),
            *map(CommitOperationDelete, stale),
        ]
        message = commit_message or "Upload with kaug_hf"
        with warnings.catch_warnings():  # a store's Parquet file does not make this a dataset
            warnings.filterwarnings("ignore", "It seems that you are about to commit a data file")
            return api.create_commit(
                repo_id, operations, commit_message=message, revision=revision, **options
            )


def open_repository(repo_id: str, private: bool | None, token: str | None) -> str:
    """Make the repository if it is new, private unless `private` is False. Returns its full name."""
    api = HfApi(token=token)
    with _naming_failure(repo_id):
        repo_id = api.create_repo(repo_id, private=private is not False, exist_ok=True).repo_id
        is_public = not api.model_info(repo_id).private
    if private and is_public:
        raise InputError(f"{repo_id} is public already; make it private on the Hub, or choose another name")
    return repo_id


@contextmanager
def _naming_failure(repo_id: str) -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, ValueError) as error:
        raise InputError(
            f"cannot push to {repo_id} ({first_line(error)}); check the name, the network and `hf auth login`"
        ) from error
