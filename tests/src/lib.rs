//! Black-box tests of the ottla binary.
