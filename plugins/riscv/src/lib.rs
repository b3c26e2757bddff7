//! The riscv architecture plugin of xunwind.
