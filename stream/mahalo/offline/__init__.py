"""Commands that work on history or on stored state.

Each folder is one command, and imports no other command's. The modules beside the folders are what commands share.
"""
