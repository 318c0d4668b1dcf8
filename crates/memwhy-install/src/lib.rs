//! A Python installation, read without importing any of it.
