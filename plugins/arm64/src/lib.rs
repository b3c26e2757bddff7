//! The arm64 architecture plugin of xunwind.
