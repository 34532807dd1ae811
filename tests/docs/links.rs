//! Every relative link leads to a file, and to a heading if it names one.

use std::path::PathBuf;

use pulldown_cmark::{Event, Tag, TagEnd};

use crate::page::{Page, expect_no_faults, repository, sample};

fn relative_links(page: &Page) -> Vec<String> {
    let mut links = Vec::new();
    for event in page.events() {
        if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            && !dest_url.contains(':')
        {
            links.push(dest_url.to_string());
        }
    }
    links
}

/// The anchors that GitHub gives the headings. It numbers the repeats of one, and no link should count on that.
fn anchors(page: &Page) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in page.events() {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading += &text,
            Event::End(TagEnd::Heading(_)) => {
                let mut anchor = heading.to_lowercase().replace(' ', "-");
                anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
                anchors.push(anchor);
            }
            _ => {}
        }
    }
    anchors
}

/// The file that a link on `page` leads to, if that file exists and has the link's anchor.
fn follow(page: &Page, link: &str) -> Option<PathBuf> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() {
        page.path.clone()
    } else {
        page.path.parent()?.join(file).canonicalize().ok()?
    };
    let has_anchor = || anchors(&Page::read(&target)).contains(&anchor.to_owned());
    (anchor.is_empty() || has_anchor()).then_some(target)
}

#[test]
fn every_link_resolves() {
    expect_no_faults(&Page::all(), |page| {
        let mut links = relative_links(page);
        links.retain(|link| follow(page, link).is_none());
        links
    });
}

#[test]
fn the_readme_leads_to_every_page() {
    let readme = Page::read("README.md");
    let named: Vec<_> = relative_links(&readme)
        .iter()
        .filter_map(|link| follow(&readme, link))
        .collect();
    let mut missing: Vec<_> = Page::all().into_iter().map(|page| page.path).collect();
    missing.retain(|path| path.starts_with(repository().join("docs")) && !named.contains(path));
    assert!(missing.is_empty(), "add to README.md: {missing:?}");
}

#[test]
fn a_missing_file_or_heading_is_noticed() {
    let page = sample(
        "## `restamp a` & b's --c\n\n| [x](x.md) |\n|---|\n\n`[y](y.md)` [z](https://z.example)",
    );
    assert_eq!(anchors(&page), ["restamp-a--bs---c"]);
    assert_eq!(relative_links(&page), ["x.md"]);

    assert!(follow(&page, "docs/cli.md#restamp-status").is_some());
    assert!(follow(&page, "docs/cli.md#no-such-heading").is_none());
    assert!(follow(&page, "docs/no-such-page.md").is_none());
}
