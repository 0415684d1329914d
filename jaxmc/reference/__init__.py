"""The CPU reference: the textbook algorithms in plain Python and NumPy, one chain at a time.

This is the one deliberate second implementation. It is written to be checked by eye, uses no JAX,
and shares no sampling code with the rest.
"""
