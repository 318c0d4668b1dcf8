//! What `memwhy size` prints.
