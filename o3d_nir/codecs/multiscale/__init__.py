"""The default models: tiny networks, run coarse to fine, that drive an arithmetic coder."""
