//! Code that several architecture plugins share.
