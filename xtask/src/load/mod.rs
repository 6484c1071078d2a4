//! Turns the files that users write into typed values that remember where they were written.

pub mod config;
pub mod document;
pub mod feed;
pub mod profile;
pub mod recipe;
pub mod schema;
pub mod suite;
pub mod toolchain;
pub mod workspace;
