//! Reloader's annotations that are valid, and that Reloader too passes over in silence.

use super::{Key, Reader, TYPED, Wish};
use crate::{policy::value, source::valid_name};

/// Why a piece of a reload list will not match what it seems to.
pub(super) fn in_expression(piece: &str) -> Option<String> {
    let quoted = value::quote(piece);
    let has_syntax = |text: &str| text.contains(|c| r"\^$|?+()[]{}".contains(c));
    let namespace = piece.split_once('/').map(|(namespace, _)| namespace);
    if namespace.is_some_and(valid_name) && !piece.contains('|') {
        return Some(format!(
            "{quoted} matches nothing; give a name alone, in the workload's own namespace"
        ));
    }
    if valid_name(piece) || has_syntax(piece) {
        return None;
    }
    let is_in_names = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.' | '*');
    if !piece.chars().all(is_in_names) {
        return Some(format!(
            "{quoted} matches nothing; names are in lower case, with commas between them"
        ));
    }
    let meant = piece.replace(".*", "*").replace('*', ".*");
    (meant.trim_start_matches('.') != piece.trim_start_matches('.')).then(|| {
        format!(
            "{quoted} is a regular expression, in which * repeats one character; did you mean {}?",
            value::quote(&meant)
        )
    })
}

impl Reader<'_> {
    pub(super) fn find_mistakes(&mut self, wishes: &[Wish], restarts_in_place: bool) {
        for (wish, (_, typed_auto, reload, _)) in wishes.iter().zip(TYPED) {
            self.find_hidden(wish, [reload, typed_auto, Key::Auto, Key::Search]);
            let place = self.place(typed_auto, reload);
            let typed = place.get(self.settings.key(typed_auto));
            if wish.is_auto() && typed.is_some_and(|text| value::boolean(text) == Ok(false)) {
                let auto = self.settings.key(Key::Auto);
                self.warn(
                    typed_auto,
                    &format!("false has no effect, because {auto} is true"),
                );
            }
        }
        let mut searching = wishes
            .iter()
            .filter(|wish| wish.search && wish.kind.plural().is_some())
            .peekable();
        if searching.peek().is_some() && searching.all(Wish::is_auto) {
            self.warn(
                Key::Search,
                "it has no effect beside auto, by which every source counts, marked or not",
            );
        }
        match self.own(Key::RolloutStrategy) {
            Some("restart") if !restarts_in_place => self.warn(
                Key::RolloutStrategy,
                "restart has no effect on this kind, which gets a rollout; \
                 restamp.dev/strategy: evict restarts pods with no new revision",
            ),
            None | Some("restart" | "rollout" | "") => {}
            Some(other) => self.warn(
                Key::RolloutStrategy,
                &format!(
                    "{} counts as \"rollout\"; did you mean \"restart\"?",
                    value::quote(other)
                ),
            ),
        }
    }

    /// Any of `keys` on the workload hides all of them on its template.
    fn find_hidden(&mut self, wish: &Wish, keys: [Key; 4]) {
        let Some(own) = keys.into_iter().find(|key| self.own(*key).is_some()) else {
            return;
        };
        let (template, settings) = (&self.workload.template_annotations, self.settings);
        for key in keys {
            let Some(text) = template.get(settings.key(key)) else {
                continue;
            };
            let is_on = value::boolean(text) != Ok(false);
            let would_matter = match key {
                _ if self.own(key) == Some(text) || text.is_empty() => false,
                Key::Search => is_on && !wish.search && !wish.is_auto(),
                _ if key == keys[0] => true,
                _ => is_on != wish.is_auto(),
            };
            // A class is rare, so a key for all kinds is reported for the other two alone.
            let is_general = matches!(key, Key::Auto | Key::Search);
            if would_matter && (wish.kind.plural().is_some() || !is_general) {
                let problem = format!(
                    "on the pod template it has no effect on a {}, because the workload has {}",
                    wish.kind.name(),
                    settings.key(own)
                );
                self.warn(key, &problem);
            }
        }
    }
}
