"""Exact inner-product search."""

import torch

_CPU_KEYS = 1024
_GPU_KEYS = 65536
_QUERIES_AT_ONCE = 2048
_MERGE_EVERY = 32


def best(scores: torch.Tensor, ids: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The k highest of each row of scores, best first, with their ids."""
    scores, places = scores.topk(min(k, scores.shape[-1]), dim=-1)
    return scores, ids.gather(-1, places)


def exact_search(queries: torch.Tensor, keys: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Scores and rows [queries, k] of half-precision keys, multiplied in float32 a chunk at a time."""
    found = [_search_block(block, keys, k) for block in queries.split(_QUERIES_AT_ONCE)]
    return torch.cat([scores for scores, _ in found]), torch.cat([rows for _, rows in found])


def _search_block(queries: torch.Tensor, keys: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    scores, rows = [], []
    # One buffer, which on a CPU stays in the cache. A new one per chunk would fragment the heap.
    buffer = queries.new_empty(_CPU_KEYS if keys.is_cpu else _GPU_KEYS, keys.shape[1])
    for start in range(0, len(keys), len(buffer)):
        chunk = buffer[: len(keys) - start].copy_(keys[start : start + len(buffer)])
        top = (queries @ chunk.T).topk(min(k, len(chunk)), dim=1, sorted=False)
        scores.append(top.values)
        rows.append(top.indices + start)
        if len(scores) == _MERGE_EVERY:
            scores, rows = ([merged] for merged in best(torch.cat(scores, dim=1), torch.cat(rows, dim=1), k))
    return best(torch.cat(scores, dim=1), torch.cat(rows, dim=1), k)


def rescore(queries: torch.Tensor, keys: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """Exact scores of each query's own candidate rows [queries, m]; -inf where a row is -1."""
    step = max(1, _CPU_KEYS // max(1, rows.shape[1]))
    scores = [
        (keys[some.clamp(min=0)].float() @ block[:, :, None]).squeeze(-1)
        for block, some in zip(queries.split(step), rows.split(step), strict=True)
    ]
    return torch.cat(scores).masked_fill(rows < 0, -torch.inf)
