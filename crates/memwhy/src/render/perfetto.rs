//! The timeline as a trace for Perfetto.
