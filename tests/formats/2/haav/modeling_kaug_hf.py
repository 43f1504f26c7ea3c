from kaug_hf import HAAVConfig, HAAVModel, HAAVProcessor
