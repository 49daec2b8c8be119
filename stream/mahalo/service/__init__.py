"""The long-running consumer: group membership, commits and recovery."""
