//! Every relative link in the Markdown pages leads to a file, and to a heading if it names one.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

fn repository() -> PathBuf {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    here.join("../..").canonicalize().unwrap()
}

/// The Markdown files below `directory`, but for build output and hidden directories.
fn pages(directory: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name());
        if name == "target" || name.to_string_lossy().starts_with('.') {
            continue;
        }
        if entry.file_type().unwrap().is_dir() {
            found.extend(pages(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            found.push(path);
        }
    }
    found
}

fn relative_links(markdown: &str) -> Vec<String> {
    let mut links = Vec::new();
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            && !dest_url.contains(':')
        {
            links.push(dest_url.to_string());
        }
    }
    links
}

/// The anchors that GitHub gives the headings. It numbers the repeats of one, and no link should count on that.
fn anchors(markdown: &str) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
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
fn follow(page: &Path, link: &str) -> Option<PathBuf> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() {
        page.to_owned()
    } else {
        page.parent()?.join(file).canonicalize().ok()?
    };
    let has_anchor = |text: String| anchors(&text).iter().any(|found| found == anchor);
    (anchor.is_empty() || fs::read_to_string(&target).is_ok_and(has_anchor)).then_some(target)
}

#[test]
fn every_link_resolves() {
    let mut broken = Vec::new();
    for page in pages(&repository()) {
        for link in relative_links(&fs::read_to_string(&page).unwrap()) {
            if follow(&page, &link).is_none() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn the_index_names_every_page() {
    let docs = repository().join("docs");
    let index = docs.join("README.md");
    let links = relative_links(&fs::read_to_string(&index).unwrap());
    let named: Vec<_> = links
        .iter()
        .filter_map(|link| follow(&index, link))
        .collect();
    let mut missing = pages(&docs);
    missing.retain(|page| *page != index && !named.contains(page));
    assert!(missing.is_empty(), "add to docs/README.md: {missing:?}");
}

#[test]
fn a_missing_file_or_heading_is_noticed() {
    let page = repository().join("README.md");
    assert!(follow(&page, "docs/cli.md#restamp-status").is_some());
    assert!(follow(&page, "docs/cli.md#no-such-heading").is_none());
    assert!(follow(&page, "docs/no-such-page.md").is_none());

    let markdown =
        "## `restamp a` & b's --c\n\n| [x](x.md) |\n|---|\n\n`[y](y.md)` [z](https://z.example)";
    assert_eq!(anchors(markdown), ["restamp-a--bs---c"]);
    assert_eq!(relative_links(markdown), ["x.md"]);
}
