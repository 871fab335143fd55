"""The networks of Milz et al., "Points2Pix", their losses and their training step."""
