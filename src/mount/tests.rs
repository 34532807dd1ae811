use std::{
    fs,
    os::unix::{fs::symlink, net::UnixListener},
    path::Path,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
};

use tempfile::{TempDir, tempdir};

use super::*;
use crate::source::hash;

/// Longer than any test, so that only events can explain what is seen.
const NEVER: Duration = Duration::from_hours(1);

fn files(entries: &[(&str, &str)]) -> Files {
    entries
        .iter()
        .map(|(name, content)| ((*name).to_owned(), hash([content])))
        .collect()
}

fn read(path: &Path) -> Result<Files, Error> {
    scan::scan(&path.to_owned().into(), &mut |_| {})
}

fn write(root: &Path, entries: &[(&str, &str)]) {
    for (name, content) in entries {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

fn relink(link: &Path, target: &str) {
    let new = link.with_file_name("..new");
    symlink(target, &new).unwrap();
    fs::rename(new, link).unwrap();
}

/// Updates a volume in kubelet's steps.
fn project(root: &Path, version: u32, entries: &[(&str, &str)]) {
    write(&root.join(format!("..{version}")), entries);
    relink(&root.join("..data"), &format!("..{version}"));
    for (name, _) in entries {
        let _ = symlink(format!("..data/{name}"), root.join(name));
    }
    let _ = fs::remove_dir_all(root.join(format!("..{}", version - 1)));
}

async fn sees(watcher: &mut Watcher, wanted: Option<&[(&str, &str)]>) {
    let wanted = wanted.map(files);
    let seen = async { while watcher.next().await[0].as_deref().ok() != wanted.as_ref() {} };
    tokio::time::timeout(Duration::from_mins(1), seen)
        .await
        .unwrap_or_else(|_| panic!("never saw {wanted:?}"));
}

fn watch(path: &Path, poll: Duration) -> Watcher {
    Watcher::polling(vec![path.to_owned().into()], poll).unwrap()
}

#[test]
fn only_what_an_app_can_read_counts() {
    let (root, large) = (tempdir().unwrap(), "x".repeat(100_000));
    let root = root.path();
    project(root, 1, &[("a", "1"), ("gone", "2"), ("token", "3")]);
    project(root, 2, &[("a", &large), ("token", "4")]);
    write(root, &[("nested/b", ""), (".git/HEAD", "5"), (".env", "6")]);
    symlink("nowhere", root.join("dangling")).unwrap();
    let _socket = UnixListener::bind(root.join("socket")).unwrap();

    let directory = Directory {
        path: root.to_owned(),
        skip: ["token".to_owned()].into(),
    };
    assert_eq!(
        scan::scan(&directory, &mut |_| {}),
        Ok(files(&[("a", &large), ("nested/b", ""), (".env", "6")]))
    );
}

#[test]
fn a_view_never_mixes_two_updates() {
    let (root, stop) = (tempdir().unwrap(), AtomicBool::new(false));
    project(root.path(), 1, &[("a", "1"), ("b", "1")]);
    let views: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            for version in 2..300 {
                let content = version.to_string();
                project(root.path(), version, &[("a", &content), ("b", &content)]);
            }
            stop.store(true, Ordering::SeqCst);
        });
        let mut views = vec![read(root.path())];
        while !stop.load(Ordering::SeqCst) {
            views.push(read(root.path()));
        }
        views
    });
    for view in views
        .into_iter()
        .filter(|view| !matches!(view, Err(Error::Busy(_))))
    {
        let view = view.unwrap();
        assert_eq!((view.len(), view["a"]), (2, view["b"]));
    }
}

#[test]
fn what_cannot_be_hashed_is_an_error_that_names_the_cause() {
    let fails = |cause: &str, make: fn(&Path)| {
        let root: TempDir = tempdir().unwrap();
        make(root.path());
        let error = read(root.path()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    };
    fails("loop", |root| symlink("self", root.join("self")).unwrap());
    fails("loop", |root| symlink(".", root.join("here")).unwrap());
    fails("FIFO", |root| {
        assert!(
            Command::new("mkfifo")
                .arg(root.join("pipe"))
                .status()
                .unwrap()
                .success()
        )
    });
    fails("64 MiB", |root| {
        fs::File::create(root.join("sparse"))
            .unwrap()
            .set_len(1 << 40)
            .unwrap()
    });
    fails("deep", |root| {
        fs::create_dir_all(root.join("d/".repeat(40))).unwrap()
    });
    fails("10000", |root| {
        (0..=10_000).for_each(|n| symlink("nowhere", root.join(n.to_string())).unwrap())
    });
    fails("No such file", |root| fs::remove_dir(root).unwrap());
    fails("..data", |root| {
        symlink("..gone", root.join("..data")).unwrap()
    });
}

#[tokio::test]
async fn events_show_swaps_renames_and_new_directories() {
    let root = tempdir().unwrap();
    let root = root.path();
    let mut watcher = watch(root, NEVER);
    sees(&mut watcher, Some(&[])).await;
    for (version, content) in [(1, "one"), (2, "two"), (3, "three")] {
        project(root, version, &[("a", content)]);
        sees(&mut watcher, Some(&[("a", content)])).await;
    }
    write(root, &[("x/y/b", "1")]);
    sees(&mut watcher, Some(&[("a", "three"), ("x/y/b", "1")])).await;
    write(root, &[("x/y/b~", "2")]);
    fs::rename(root.join("x/y/b~"), root.join("x/y/b")).unwrap();
    sees(&mut watcher, Some(&[("a", "three"), ("x/y/b", "2")])).await;
    write(root, &[("x/y/b", "3")]);
    sees(&mut watcher, Some(&[("a", "three"), ("x/y/b", "3")])).await;
}

#[tokio::test]
async fn a_root_may_vanish_return_or_be_a_link_that_is_swapped() {
    let parent = tempdir().unwrap();
    let (parent, root) = (parent.path(), parent.path().join("root"));
    write(&root, &[("a", "1")]);
    let mut watcher = watch(&root, NEVER);
    sees(&mut watcher, Some(&[("a", "1")])).await;
    fs::remove_dir_all(&root).unwrap();
    sees(&mut watcher, None).await;
    write(parent, &[("one/a", "2"), ("two/a", "3")]);
    for (target, content) in [("one", "2"), ("two", "3")] {
        relink(&root, target);
        sees(&mut watcher, Some(&[("a", content)])).await;
    }
    write(parent, &[("two/a", "4")]);
    sees(&mut watcher, Some(&[("a", "4")])).await;
}

#[tokio::test]
async fn the_poll_finds_what_causes_no_event() {
    let parent = tempdir().unwrap();
    let parent = parent.path();
    write(parent, &[("root/a", "1")]);
    // A write through another hard link is reported to that link's directory alone.
    fs::hard_link(parent.join("root/a"), parent.join("other")).unwrap();
    let mut watcher = watch(&parent.join("root"), Duration::from_millis(100));
    sees(&mut watcher, Some(&[("a", "1")])).await;
    write(parent, &[("other", "2")]);
    sees(&mut watcher, Some(&[("a", "2")])).await;
}
