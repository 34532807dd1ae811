//! Nothing outlives a process that used the kit, however that process ends.

use std::path::Path;

use restamp_kit::{Run, eventually, scratch, until};

/// A test binary with a child and a grandchild that no destructor will stop. It ends as its file `order` says.
#[test]
#[ignore = "run as a child by the other tests here"]
fn subject() {
    let Some(order) = std::env::var_os("ORDER") else {
        return;
    };
    let child = Run::new("sh")
        .args(["-c", "sleep 600 & echo $!; wait"])
        .spawn();
    let grandchild = eventually("a grandchild", || {
        child.stdout().strip_suffix('\n').map(str::to_owned)
    });
    println!(
        "\nstarted {} {grandchild} {}",
        child.id(),
        scratch::root().display()
    );
    std::mem::forget(child);
    assert_eq!(
        eventually("an order", || std::fs::read_link(&order).ok()),
        Path::new("exit")
    );
}

fn is_alive(id: &str) -> bool {
    let state = Run::new("ps")
        .args(["-o", "stat=", "-p", id])
        .output()
        .stdout;
    !state.trim().is_empty() && !state.contains('Z')
}

#[test]
fn exit_panic_interrupt_and_kill_leave_nothing() {
    // TERM stands for INT, which a test run that was started in the background inherits as ignored.
    for ending in ["exit", "panic", "TERM", "KILL"] {
        let order = scratch::path("order");
        let run = Run::new(std::env::current_exe().unwrap()).env("ORDER", &order);
        let mut subject = run
            .args(["cleanup::subject", "--ignored", "--nocapture"])
            .spawn();
        let started = eventually("the subject", || {
            Some(subject.stdout().split_once("started ")?.1.to_owned())
        });
        let [child, grandchild, dir] = started.trim().splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{started}")
        };
        assert!(is_alive(child) && is_alive(grandchild) && Path::new(dir).exists());

        match ending {
            "exit" | "panic" => std::os::unix::fs::symlink(ending, &order).unwrap(),
            signal => subject.signal(signal),
        }
        assert_eq!(subject.wait().status.success(), ending == "exit");
        until(&format!("clean-up after {ending}"), || {
            !is_alive(child) && !is_alive(grandchild) && !Path::new(dir).exists()
        });
    }
}
