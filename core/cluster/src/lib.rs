//! The metadata quorum, the controller and the metadata image.

#![forbid(unsafe_code)]
