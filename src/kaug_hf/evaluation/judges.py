"""Language models that grade answers. A call that fails leaves its answer ungraded, never zero."""

import json
import logging
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
from huggingface_hub import cached_assets_path
from tqdm.auto import tqdm
from transformers import pipeline

from kaug_hf.data.digests import settings_digest
from kaug_hf.errors import InputError, first_line
from kaug_hf.hub.containment import read_config
from kaug_hf.inference.outputs import replace_file
from kaug_hf.processors.text import as_plain_text
from kaug_hf.runtime import best_device, best_dtype

logger = logging.getLogger(__name__)

KEY_VARIABLE = "KAUG_JUDGE_KEY"
_REPLY_TOKENS = 16  # a grade comes first in its reply
_WARMER = 0.5  # after each reply that holds no grade, as in MM-Vet's scorer
_MAX_TEMPERATURE = 1.5
_MAX_WAIT_SECONDS = 60
_FAILURES_IN_A_ROW = 8  # then the judge is down, and waiting for it would take hours


class JudgeError(Exception):
    """A failed call. `wait` is the least time before another, or None if that would fail too."""

    def __init__(self, reason: str, wait: float | None = 0) -> None:
        super().__init__(reason)
        self.wait = wait


class Judge:
    """Subclasses give `name` and `reply`."""

    name: str
    workers = 1
    attempts = 5
    backoff = 1.0

    @property
    def identity(self) -> Any:
        """What, besides the prompt, decides a reply."""
        return self.name

    def reply(self, prompt: str, temperature: float) -> str:
        raise NotImplementedError

    def grade(self, prompts: Sequence[str], parse: Callable[[str], Any]) -> list[str | None]:
        """For each prompt, a reply that `parse` can read, or None. Such replies are cached."""
        cache = cached_assets_path("kaug_hf", "judge")
        stop, reasons, streak = threading.Event(), [], []

        def one(prompt: str) -> str | None:
            file = cache / settings_digest([self.identity, prompt])
            if file.is_file():
                return file.read_text(encoding="utf-8")
            try:
                reply = self._insist(prompt, parse, stop)
            except JudgeError as error:
                reasons.append(str(error))
                streak.append(error)
                if len(streak) >= _FAILURES_IN_A_ROW:
                    stop.set()
                return None
            streak.clear()
            if reply is None:
                reasons.append("no grade in its reply")
            else:
                replace_file(file, [reply])
            return reply

        distinct = list(dict.fromkeys(prompts))
        with ThreadPoolExecutor(self.workers) as pool:
            try:
                done = tqdm(pool.map(one, distinct), "Grading", len(distinct), unit=" answers", delay=1)
                replies = dict(zip(distinct, done, strict=True))
            finally:
                stop.set()  # on Ctrl-C, make no more paid calls
        for reason, count in Counter(reasons).items():
            logger.warning(
                "The judge left %d answer(s) ungraded: %s. A rerun grades only those", count, reason
            )
        return [replies[prompt] for prompt in prompts]

    def _insist(self, prompt: str, parse: Callable[[str], Any], stop: threading.Event) -> str | None:
        temperature, wait = 0.0, 0.0
        for attempt in range(self.attempts):
            if stop.wait(wait):
                raise JudgeError("not asked, after its repeated failures")
            try:
                if parse(reply := self.reply(prompt, temperature)) is not None:
                    return reply
                temperature, wait = min(temperature + _WARMER, _MAX_TEMPERATURE), 0
            except JudgeError as error:
                if error.wait is None or attempt + 1 == self.attempts:
                    raise
                wait = min(max(error.wait, self.backoff * 2**attempt), _MAX_WAIT_SECONDS)
        return None


class EndpointJudge(Judge):
    """A model behind an OpenAI-compatible endpoint. The key, if it needs one, is in `KAUG_JUDGE_KEY`.

    Args:
        url: The endpoint's base, which usually ends in `/v1`. Nothing else is contacted.
        workers: The most calls at once.
        timeout: Seconds for one call.
    """

    def __init__(self, model: str, url: str, workers: int = 4, timeout: float = 120) -> None:
        try:
            parts = urlsplit(url)
            is_plain = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_plain = False
        # A URL gets into logs and results, so it may hold nothing that could be a key.
        if not is_plain or "@" in parts.netloc or not re.fullmatch(r"(api-version=[\w-]+)?", parts.query):
            raise InputError(
                f"the judge's URL is not http(s)://HOST/PATH; a key goes in {KEY_VARIABLE} instead"
            )
        base = parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions"), fragment="")
        self.model, self.workers, self.timeout = model, workers, timeout
        self.name = f"{model} at {base.geturl()}"
        self._url = base._replace(path=f"{base.path}/chat/completions").geturl()
        # OpenAI's own variable is often set for other work, so it goes to no one else.
        openai = os.environ.get("OPENAI_API_KEY", "") if parts[:2] == ("https", "api.openai.com") else ""
        self._key = (os.environ.get(KEY_VARIABLE) or openai).strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise InputError(
                f"the judge's key holds a space or a non-ASCII character; set {KEY_VARIABLE} again"
            )

    def reply(self, prompt: str, temperature: float) -> str:
        body = {
            "model": self.model,
            "messages": [{"role": "user", "content": prompt}],
            "temperature": temperature,
        }
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self._key}"} if self._key else {}
        )
        # Servers and clients quote the key in their errors, so none of their text is passed on.
        try:
            response = httpx2.post(self._url, content=json.dumps(body), headers=headers, timeout=self.timeout)
        except httpx2.HTTPError as error:
            raise JudgeError(type(error).__name__) from None
        if not response.is_success:
            status, after = response.status_code, response.headers.get("Retry-After", "")
            may_pass = status in (408, 409, 429) or status >= 500
            fix = f" (check {KEY_VARIABLE})" * (status in (401, 403))
            raise JudgeError(
                f"HTTP {status}{fix}", (int(after) if after.isdecimal() else 0) if may_pass else None
            )
        try:
            text = str(response.json()["choices"][0]["message"]["content"])
        except (ValueError, LookupError, TypeError):
            raise JudgeError("its reply is not a chat completion") from None
        # A grade is never a key, though a local server's dummy key may look like one.
        return text.replace(self._key, "[key]") if len(self._key) > 5 else text


class LocalJudge(Judge):
    """A transformers chat model, from a folder or the Hub. It loads when it is first asked."""

    def __init__(self, model: str | Path) -> None:
        try:
            read_config(model, "judge")
        except InputError as error:
            raise InputError(f"{error}; for a model behind an endpoint, add --judge-url") from error
        self.name = str(model)

    @cached_property
    def identity(self) -> Any:
        folder = Path(self.name)
        files = sorted(folder.iterdir()) if folder.is_dir() else []
        return [self.name, *((str(file.resolve()), file.stat().st_mtime_ns) for file in files)]

    @cached_property
    def _generate(self) -> Any:
        device = best_device()
        try:
            generate = pipeline("text-generation", self.name, device=device, dtype=best_dtype(device))
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot load the judge {self.name} ({first_line(error)}); give a chat model"
            ) from error
        if not generate.tokenizer.chat_template:
            raise InputError(f"the judge {self.name} has no chat template; give a chat model")
        return generate

    def reply(self, prompt: str, temperature: float) -> str:
        sampling = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
        chat = [{"role": "user", "content": as_plain_text(prompt, self._generate.tokenizer)}]
        (output,) = self._generate(chat, max_new_tokens=_REPLY_TOKENS, return_full_text=False, **sampling)
        return output["generated_text"]


def get_judge(model: str | None, url: str | None = None, workers: int = 4) -> Judge | None:
    if url and not model:
        raise InputError("--judge-url does not say which model to ask; add --judge NAME")
    if not model:
        return None
    return EndpointJudge(model, url, workers) if url else LocalJudge(model)
