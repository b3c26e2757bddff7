//! The s390 architecture plugin of xunwind.
