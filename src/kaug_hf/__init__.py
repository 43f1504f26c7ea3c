"""Vision-language models that look things up. Importing registers them with transformers."""

import gc

# torch and transformers make a million lasting objects, and searching them for garbage takes half a second.
_was_collecting = gc.isenabled()
gc.disable()
try:
    from kaug_hf.errors import InputError
    from kaug_hf.evaluation import evaluate, score_predictions
    from kaug_hf.explain import Explanation, explain
    from kaug_hf.inference.loading import load
    from kaug_hf.inference.pipeline import CaptionPipeline, register_pipeline
    from kaug_hf.knowledge.build import build_store
    from kaug_hf.knowledge.entry import Entry
    from kaug_hf.knowledge.graph import ConceptGraph, build_graph
    from kaug_hf.knowledge.retriever import Retriever
    from kaug_hf.knowledge.sources import read_source
    from kaug_hf.knowledge.store import KnowledgeStore
    from kaug_hf.metrics import score_captions
    from kaug_hf.modeling.clmiu import CLMIUConfig, CLMIUModel, CLMIUProcessor
    from kaug_hf.modeling.clmiu.matching import match
    from kaug_hf.modeling.haav import HAAVConfig, HAAVModel, HAAVProcessor
    from kaug_hf.modeling.kaug import KAugConfig, KAugModel, KAugProcessor
    from kaug_hf.modeling.xmodal_ctx import XmodalCtxConfig, XmodalCtxModel, XmodalCtxProcessor
    from kaug_hf.runtime import keep_freed_memory
finally:
    if _was_collecting:
        gc.enable()

register_pipeline()
keep_freed_memory()

__all__ = [
    "CLMIUConfig",
    "CLMIUModel",
    "CLMIUProcessor",
    "CaptionPipeline",
    "ConceptGraph",
    "Entry",
    "Explanation",
    "HAAVConfig",
    "HAAVModel",
    "HAAVProcessor",
    "InputError",
    "KAugConfig",
    "KAugModel",
    "KAugProcessor",
    "KnowledgeStore",
    "Retriever",
    "XmodalCtxConfig",
    "XmodalCtxModel",
    "XmodalCtxProcessor",
    "build_graph",
    "build_store",
    "evaluate",
    "explain",
    "load",
    "match",
    "read_source",
    "score_captions",
    "score_predictions",
]
