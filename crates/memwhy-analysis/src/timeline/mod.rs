//! A run over time, for the views that draw it.
