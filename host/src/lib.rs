//! xunwind
