//! The settings that findings suggest, and what each did.
