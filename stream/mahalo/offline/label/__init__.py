"""`mahalo label --from`: labelled incidents from a file of records."""
