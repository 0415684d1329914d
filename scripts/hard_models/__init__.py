"""Honest models with exact answers, on which a flat histogram alone is apt to miss something.

`tuning` holds those that the safeguards were developed on. `held_back` holds a third of each kind,
which only judge them.
"""
