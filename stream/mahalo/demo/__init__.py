"""A simulated fleet with injected faults, fed through the real pipeline."""
