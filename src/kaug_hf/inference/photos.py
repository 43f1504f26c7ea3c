"""Working through many photos, where a broken one costs only itself."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, TypeVar

from kaug_hf import distributed
from kaug_hf.data.images import try_photos
from kaug_hf.errors import InputError
from kaug_hf.inference.generation import BATCH_SIZE, prepare, write_texts
from kaug_hf.runtime import best_device

T = TypeVar("T")
Result = TypeVar("Result")


def caption_files(
    model: Any,
    processor: Any,
    photos: Sequence[T],
    prompt: str | None = None,
    batch_size: int | None = None,
    source: Callable[[T], Any] = lambda photo: photo,
    **generate_kwargs: Any,
) -> Iterator[tuple[T, str | InputError]]:
    """Each photo in order, with its caption or the reason that it has none.

    Args:
        source: Turns an item of `photos` into what `open_image` takes.
    """
    return in_batches(
        photos,
        lambda photo: processor.open_image(source(photo)),
        lambda inputs: (texts[0] for texts in write_texts(model, processor, inputs, **generate_kwargs)),
        lambda images: prepare(processor, images, [prompt] * len(images) if prompt else None),
        batch_size or BATCH_SIZE,
    )


def in_batches(
    photos: Sequence[T],
    open_photo: Callable[[T], Any],
    run: Callable[[Any], Iterable[Result]],
    collate: Callable[[list[Any]], Any] = list,
    size: int = BATCH_SIZE,
) -> Iterator[tuple[T, Result | InputError]]:
    """Each photo with its result from `run`, during which the next batch is opened.

    Processes that have joined take the batches in turn, and each of them yields every result.
    """

    # torch in a second thread starts a second OpenMP team, which makes the model's own sleep between steps.
    is_cpu = best_device().type == "cpu"

    def read(start: int) -> tuple[Any, list[InputError | None]]:
        first = start + distributed.rank() * size
        opened = try_photos(open_photo, photos[first : first + size])
        images = [one for one in opened if not isinstance(one, InputError)]
        failures = [one if isinstance(one, InputError) else None for one in opened]
        return images if is_cpu else images and collate(images), failures

    step = size * distributed.world_size()
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(read, 0)
        for start in range(0, len(photos), step):
            inputs, failures = ahead.result()
            ahead = reader.submit(read, start + step)
            done = iter(run(collate(inputs) if is_cpu else inputs) if inputs else ())
            results = distributed.gather([failure or next(done) for failure in failures])
            yield from zip(photos[start : start + step], chain(*results), strict=True)
