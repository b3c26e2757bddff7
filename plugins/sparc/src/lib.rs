//! The sparc architecture plugin of xunwind.
