"""Version 2 of the scan coder: a sweep of any spinning lidar, as its lasers, ticks and ranges."""
