//! The schemas and types that applications already have.
