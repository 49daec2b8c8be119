"""`mahalo init`: a config proposed from a sample of records."""
