"""The program that a worker runs to serve Python functions. Only the worker starts it."""
