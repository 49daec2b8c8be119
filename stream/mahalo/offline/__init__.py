"""Work on history: backtests and their reports, tuning, reference baselines and diagnoses."""
