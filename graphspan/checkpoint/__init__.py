"""The files of a checkpoint: its manifest, its shards, and how they are committed."""
