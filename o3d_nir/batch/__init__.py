"""Folders of clouds: archives, their manifests, and the runner that the commands and the pipeline share."""
