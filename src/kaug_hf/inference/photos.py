"""Captioning files, where a broken photo costs only itself."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kaug_hf.errors import InputError
from kaug_hf.inference.generation import BATCH_SIZE, prepare, write_texts


def caption_files(
    model: Any,
    processor: Any,
    paths: Sequence[Path],
    prompt: str | None = None,
    batch_size: int | None = None,
    **generate_kwargs: Any,
) -> Iterator[tuple[Path, str | InputError]]:
    """Each path in order, with its caption or the reason that it has none."""

    def read(batch: Sequence[Path]) -> tuple[Any, dict[Path, InputError]]:
        images, failures = [], {}
        for path in batch:
            try:
                images.append(processor.open_image(path))
            except InputError as error:
                failures[path] = error
        prompts = [prompt] * len(images) if prompt else None
        return prepare(processor, images, prompts) if images else None, failures

    step = batch_size or BATCH_SIZE
    # The next batch is decoded while the model works on this one.
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(read, paths[:step])
        for start in range(0, len(paths), step):
            inputs, failures = ahead.result()
            ahead = reader.submit(read, paths[start + step : start + 2 * step])
            texts = iter(write_texts(model, processor, inputs, **generate_kwargs) if inputs else ())
            for path in paths[start : start + step]:
                yield path, failures.get(path) or next(texts)[0]
