//! Tests of the kit itself.

mod cleanup;
mod tools;
