//! Reading our own memory without the risk of a fault, as a signal handler must.
#![allow(unsafe_code)]

/// Fills `buffer` from `address` on, up to the first page that cannot be read, and returns the size.
/// It is async-signal-safe, and leaves `errno` as it was.
#[cfg(target_os = "linux")]
pub fn read_own_memory(address: u64, buffer: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as usize as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel writes only to `buffer`, and checks the addresses that it reads. The pointer
    // to `errno` is valid for as long as the thread lives.
    let size = unsafe {
        let errno = libc::__errno_location();
        let saved_errno = *errno;
        // The process's id would not do once its main thread has exited.
        let tid = libc::syscall(libc::SYS_gettid) as libc::pid_t;
        let size = libc::process_vm_readv(tid, &local, 1, &remote, 1, 0);
        *errno = saved_errno;
        size
    };
    usize::try_from(size).unwrap_or(0)
}

#[cfg(not(target_os = "linux"))]
pub fn read_own_memory(_: u64, _: &mut [u8]) -> usize {
    0
}
