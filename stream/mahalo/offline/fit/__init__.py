"""`mahalo fit`: reference baselines from clean history."""
