"""`mahalo inspect`: stored baselines in plain words."""
