"""Runs an exported model. Each `hardware.runtime` but torch is a module here, with a `Runtime`.

Each is imported only in the worker that uses it: some start threads, which no fork survives.
"""
