//! Reading and writing manifest files.
