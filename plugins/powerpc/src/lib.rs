//! The powerpc architecture plugin of xunwind.
