"""Messages and files in, columnar batches out; and tables back to files."""
