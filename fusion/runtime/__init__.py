"""How a job runs: its options, the store and the workers."""
