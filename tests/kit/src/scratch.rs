//! Temporary files that go away with this process, however it ends.

use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

/// The pipe closes when we die. The second pass takes what our children wrote while they were being killed.
const JANITOR: &str = r#"read -r _; rm -rf "$1"; sleep 1; rm -rf "$1""#;

/// The directory under which all of this process's temporary files are kept.
pub fn root() -> &'static Path {
    static ROOT: OnceLock<(PathBuf, Child)> = OnceLock::new();
    let (path, _janitor) = ROOT.get_or_init(|| {
        let nonce = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .subsec_nanos();
        let path = base().join(format!("restamp-{}-{nonce:x}", std::process::id()));
        std::fs::DirBuilder::new()
            .mode(0o700)
            .create(&path)
            .expect("creating a temporary directory");
        let janitor = Command::new("sh")
            .args(["-c", JANITOR, "restamp-janitor"])
            .arg(&path)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("starting sh");
        (path, janitor)
    });
    path
}

/// Memory spares etcd its disk flushes, but a container's `/dev/shm` is often too small for etcd's log.
fn base() -> PathBuf {
    let free_kib = || {
        let report = Command::new("df")
            .args(["-Pk", "/dev/shm"])
            .output()
            .ok()?
            .stdout;
        String::from_utf8(report)
            .ok()?
            .lines()
            .nth(1)?
            .split_whitespace()
            .nth(3)?
            .parse::<u64>()
            .ok()
    };
    let roomy = std::env::var_os("TMPDIR").is_none() && free_kib().is_some_and(|kib| kib > 1 << 20);
    if roomy {
        "/dev/shm".into()
    } else {
        std::env::temp_dir()
    }
}

/// A number that no other call in this process gets.
pub fn serial() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A path that ends in `name` and does not exist yet.
pub fn path(name: &str) -> PathBuf {
    root().join(format!("{}-{name}", serial()))
}

/// A new, empty directory.
pub fn dir(name: &str) -> PathBuf {
    let path = path(name);
    std::fs::create_dir(&path).expect("creating a temporary directory");
    path
}

/// A new file with this content.
pub fn file(name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = path(name);
    std::fs::write(&path, content).expect("writing a temporary file");
    path
}

/// Replaces the files in `dir` as kubelet updates a volume: a new hidden directory, then one rename of `..data`.
pub fn project(dir: &Path, files: &[(&str, &str)]) {
    let swap = || -> std::io::Result<()> {
        let version = format!("..{}", serial());
        std::fs::create_dir(dir.join(&version))?;
        for (name, content) in files {
            std::fs::write(dir.join(&version).join(name), content)?;
        }
        let old = std::fs::read_link(dir.join("..data"));
        std::os::unix::fs::symlink(&version, dir.join("..data_tmp"))?;
        std::fs::rename(dir.join("..data_tmp"), dir.join("..data"))?;
        for (name, _) in files
            .iter()
            .filter(|(name, _)| !dir.join(name).is_symlink())
        {
            std::os::unix::fs::symlink(Path::new("..data").join(name), dir.join(name))?;
        }
        old.map_or(Ok(()), |old| std::fs::remove_dir_all(dir.join(old)))
    };
    swap().expect("swapping a volume's files");
}
