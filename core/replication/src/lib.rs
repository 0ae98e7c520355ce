//! Partition leaders, leader epochs and producer state.

#![forbid(unsafe_code)]
