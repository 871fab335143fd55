"""Work that is more than one cloud in memory: files in pieces, folders, and the workers that share them."""
