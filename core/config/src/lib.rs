//! The one table of Ottla's settings.

#![forbid(unsafe_code)]
