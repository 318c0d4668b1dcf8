//! What the Python package shows.
