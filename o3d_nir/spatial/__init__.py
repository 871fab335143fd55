"""What every codec asks of positions: their grid, their nearest voxels, and their gaps."""
