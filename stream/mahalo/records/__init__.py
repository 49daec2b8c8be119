"""Messages and files in, columnar batches out."""
