//! The loongarch architecture plugin of xunwind.
