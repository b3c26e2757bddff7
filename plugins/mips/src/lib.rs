//! The mips architecture plugin of xunwind.
