"""The command line: arguments, progress and files out.

Commands import JAX only when they run, so that `--help` and mistakes are answered at once.
"""
