"""The only importer of kafka-python: a small client (`cluster`, `group`), and the topics that Mahalo keeps."""
