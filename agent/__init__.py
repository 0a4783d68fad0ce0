"""The supervisor that runs in a training pod. It uses only the standard library of Python 3.8 and later."""
