//! Giving the memory of a burst back to the system.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(20);

/// glibc's allocator returns only the top of its heap by itself, and one live object there keeps all the rest.
pub async fn give_back_freed() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        #[expect(unsafe_code, reason = "no safe binding has this call")]
        // SAFETY: `malloc_trim` takes no pointer, locks the heap itself, and touches only memory that is free.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}
