//! `restamp doctor` finds each thing that is wrong with an install, and says what to do about it.

use restamp_kit::api::{items, text};
use restamp_kit::{ENABLED, Namespace, Object, Run, Value, json, rule, wait};

use super::{Release, find, registration};
use crate::{RESTAMP, namespace};

/// The findings that are not `ok`, and whether the command succeeded.
fn complaints(doctor: Run) -> (Vec<Value>, bool) {
    let output = doctor.args(["-o", "json"]).output();
    let mut findings = items(&output.json()["items"]).to_vec();
    findings.retain(|finding| finding["level"] != "ok");
    assert!(
        findings
            .iter()
            .all(|finding| !text(&finding["remedy"]).is_empty()),
        "{output}"
    );
    (findings, output.status.success())
}

#[track_caller]
pub fn expect(ns: &Namespace, level: &str, check: &str, words: &str) {
    let mut last = (Vec::new(), true);
    let found = wait::poll(|| {
        last = complaints(ns.restamp(&["doctor"]));
        let fits = |f: &Value| {
            f["level"] == level && f["check"] == check && text(&f["message"]).contains(words)
        };
        last.0.iter().any(fits).then_some(())
    });
    assert!(
        found.is_some(),
        "no {level} from {check} with {words:?}: {:#?}",
        last.0
    );
    assert_eq!(
        last.1,
        last.0.iter().all(|finding| finding["level"] != "problem"),
        "the exit status"
    );
}

#[test]
fn it_passes_a_sound_install_and_names_each_fault() {
    let release = Release::install(&json!({}));
    let (home, team) = (&release.home, &release.team);
    expect(home, "problem", "certificate", "holds no certificate");
    expect(home, "problem", "pods", "restamp/restamp-daemon has 0 of 2");
    expect(home, "problem", "daemon", "team");
    expect(home, "problem", "stamping", "team");

    let (mut webhook, _) = release.webhook();
    let mut daemon = release.launch("daemon").0.start();
    let mut last = (Vec::new(), false);
    wait::poll(|| {
        home.mark_pods_ready();
        last = complaints(home.restamp(&["doctor"]));
        last.0.is_empty().then_some(())
    });
    assert_eq!(last, (Vec::new(), true));
    let page = home.restamp(&["doctor"]).succeed().stdout;
    for check in [
        "registration",
        "certificate",
        "pods",
        "permissions",
        "daemon",
        "stamping",
    ] {
        assert!(
            page.lines()
                .any(|line| line.starts_with("ok") && line.contains(check)),
            "{page}"
        );
    }
    assert!(
        team.list("apps/v1", "Deployment").is_empty(),
        "the probe is only a dry run"
    );

    Namespace::named(home.cluster(), RESTAMP, "typo").label(ENABLED, Some("ture"));
    expect(home, "problem", "namespaces", "typo");

    let role = find(&release.objects, "ClusterRole", "restamp-daemon");
    let mut rules = items(&role["rules"]).to_vec();
    rules.retain(|rule| rule["apiGroups"] != json!(["apps"]));
    home.patch(role, &json!({"rules": rules}));
    expect(home, "problem", "permissions", "patch deployments.apps");

    daemon.terminate();
    expect(home, "problem", "daemon", "team");
    webhook.process.kill();
    expect(home, "problem", "stamping", "team");

    let unsafe_settings = home
        .get(&registration("restamp"))
        .with("/webhooks/0/failurePolicy", "Fail");
    home.replace(&unsafe_settings.with("/webhooks/0/namespaceSelector", json!({})));
    expect(home, "problem", "registration", "fails closed");
    expect(home, "problem", "registration", "kube-system");
    home.delete(&registration("restamp"));
    expect(home, "warning", "registration", "no webhook is registered");
}

#[test]
fn a_tenant_learns_about_their_namespace_and_what_could_not_be_checked() {
    let ns = namespace();
    let rules = [
        rule("", "namespaces", "get"),
        rule("coordination.k8s.io", "leases", "list"),
        rule("apps", "deployments", "list create"),
    ];
    let tenant = ns.account("tenant", &rules);
    let doctor = || {
        complaints(
            ns.restamp(&["doctor", "-n", ns.name()])
                .env("KUBECONFIG", &tenant.kubeconfig),
        )
    };
    let _daemon = ns.daemon();
    ns.wait_for(
        &Object::new("coordination.k8s.io/v1", "Lease", "restamp"),
        "to be taken",
        |_| true,
    );

    let (findings, passed) = doctor();
    assert!(
        passed && !findings.iter().any(|finding| finding["check"] == "daemon"),
        "{findings:#?}"
    );
    assert!(
        findings
            .iter()
            .any(|finding| text(&finding["message"]).contains("you may not get")),
        "{findings:#?}"
    );

    ns.label(ENABLED, None);
    assert!(
        doctor()
            .0
            .iter()
            .any(|finding| text(&finding["message"]).contains("has no restamp.dev/enabled label"))
    );
}
