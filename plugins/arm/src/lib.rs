//! The arm architecture plugin of xunwind.
