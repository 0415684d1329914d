"""The course of one run on the host: its state, and what it decides between rounds."""
