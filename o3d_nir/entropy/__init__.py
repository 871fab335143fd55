"""The range coder, and what is coded with it: mixed probabilities and DeepCABAC's weights."""
