//! What `memwhy doctor` prints.
