"""Tells a PyTorch user where their memory went, what holds it, why, and what to change.

Run a program with `memwhy run`; nothing needs importing.
"""
