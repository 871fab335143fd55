"""Shows a cloud, or two with their differences, in a window or as a picture."""
