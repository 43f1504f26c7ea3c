from kaug_hf import CLMIUConfig, CLMIUModel, CLMIUProcessor
