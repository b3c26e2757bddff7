//! The csky architecture plugin of xunwind.
