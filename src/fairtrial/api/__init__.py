"""The operations, as the command line and Python programs call them.

Each takes `home`, the store's folder: by default `FAIRTRIAL_HOME`, or `~/.fairtrial`.
"""
