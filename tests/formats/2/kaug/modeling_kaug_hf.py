from kaug_hf import KAugConfig, KAugModel, KAugProcessor
