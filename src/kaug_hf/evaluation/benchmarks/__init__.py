"""The benchmarks, by name."""

import inspect
import re
from typing import Any

from kaug_hf.errors import InputError
from kaug_hf.evaluation.benchmark import Benchmark
from kaug_hf.evaluation.benchmarks.captions import Captions
from kaug_hf.evaluation.benchmarks.chair import Chair
from kaug_hf.evaluation.benchmarks.coco import Coco
from kaug_hf.evaluation.benchmarks.flickr import Flickr8k, Flickr30k
from kaug_hf.evaluation.benchmarks.llava_bench import LlavaBench
from kaug_hf.evaluation.benchmarks.mme import Mme
from kaug_hf.evaluation.benchmarks.mmvet import MmVet
from kaug_hf.evaluation.benchmarks.nocaps import NoCaps
from kaug_hf.evaluation.benchmarks.pope import Pope

RETRIEVAL = "retrieval"  # for `evaluate` alone: it makes no predictions
BENCHMARKS: dict[str, type[Benchmark]] = {
    kind.name: kind
    for kind in (Captions, Coco, Flickr8k, Flickr30k, NoCaps, Chair, Pope, Mme, MmVet, LlavaBench)
}
_SPELLINGS = {name.replace("_", ""): kind for name, kind in BENCHMARKS.items()}
_SPELLINGS |= {"cocokarpathy": Coco, "llavainthewild": LlavaBench}


def get_benchmark(name: str, **options: Any) -> Benchmark:
    """`options` say how to score; one that the benchmark has no use for is refused."""
    if (kind := _SPELLINGS.get(re.sub("[-_ ]", "", name.lower()))) is None:
        raise InputError(f"unknown benchmark {name}; choose from {', '.join(BENCHMARKS)}")
    given = {option: value for option, value in options.items() if value}
    if unused := given.keys() - inspect.signature(kind).parameters.keys():
        raise InputError(f"{kind.name} takes no {min(unused).replace('_', ' ')}; leave that option out")
    return kind(**given)
