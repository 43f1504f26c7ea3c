"""Cards for Hub repositories."""

from huggingface_hub import ModelCard

_STORE = """---
library_name: kaug_hf
tags:
- kaug_hf
- knowledge-store
---

# {repo_id}

A kaug_hf knowledge store of {entries:,} entries, for models that retrieve with `{encoder}`.

```python
import kaug_hf

model.set_knowledge(kaug_hf.KnowledgeStore.from_pretrained("{repo_id}"))
```
"""


def store_card(repo_id: str, encoder: str, entries: int) -> ModelCard:
    return ModelCard(_STORE.format(repo_id=repo_id, encoder=encoder, entries=entries))
