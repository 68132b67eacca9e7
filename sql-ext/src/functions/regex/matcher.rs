//! Compiled patterns, and the search for their matches.
//!
//! Most searches run in linear time on `regex-automata`. Look-around, back references and the few
//! texts on which its anchors differ from Trino's go to the backtracking `fancy-regex`.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Input, meta};
use sandbar_common::{Error, Result, bail, error};

use super::syntax::{Texts, Translation, translate};

/// Bounds the time that one search can take. It counts each place where a match is tried, too.
const BACKTRACK_LIMIT: usize = 100_000_000;

pub(super) struct Pattern {
    source: String,
    ordinary: Translation,
    linear: Option<meta::Regex>,
    backtracking: OnceLock<Result<fancy_regex::Regex>>,
}

impl Pattern {
    /// A pattern that can only say whether it matches.
    pub fn for_testing(source: &str) -> Result<Arc<Self>> {
        let ordinary = translate(source, Texts::Ordinary)?;
        let linear = (!ordinary.needs_backtracking)
            .then(|| meta::Regex::new(&ordinary.regex).map_err(|_| unsupported(source)));
        Ok(Arc::new(Self {
            source: source.to_owned(),
            linear: linear.transpose()?,
            ordinary,
            backtracking: OnceLock::new(),
        }))
    }

    /// A pattern that can also say where.
    pub fn for_locating(source: &str) -> Result<Arc<Self>> {
        let pattern = Self::for_testing(source)?;
        if pattern.ordinary.repeats_empty_match {
            bail!(
                NotSupported,
                "Only regexp_like supports repeating a group that can match the empty string: {source}"
            );
        }
        Ok(pattern)
    }

    /// The number of capturing groups.
    pub fn groups(&self) -> usize {
        self.ordinary.groups.len()
    }

    pub fn group_named(&self, name: &str) -> Option<usize> {
        let mut groups = self.ordinary.groups.iter();
        Some(groups.position(|group| group.as_deref() == Some(name))? + 1)
    }

    fn is_ordinary(&self, text: &str) -> bool {
        (!self.ordinary.minds_final_line_feed || !text.ends_with('\n'))
            && (!self.ordinary.minds_non_ascii || text.is_ascii())
    }

    fn backtracking(&self) -> Result<&fancy_regex::Regex> {
        let compile = || {
            fancy_regex::RegexBuilder::new(&translate(&self.source, Texts::All)?.regex)
                .backtrack_limit(BACKTRACK_LIMIT)
                .build()
                .map_err(|_| unsupported(&self.source))
        };
        self.backtracking
            .get_or_init(compile)
            .as_ref()
            .map_err(Error::clone)
    }

    fn too_costly(&self) -> Error {
        error!(
            NotSupported,
            "The regular expression backtracks too much: {}", self.source
        )
    }
}

fn unsupported(source: &str) -> Error {
    error!(
        NotSupported,
        "The regular expression is too large, repeats a look-around, or looks behind by no fixed \
         length: {source}"
    )
}

/// Where a match and its groups are.
pub(super) struct Match<'m, 't> {
    text: &'t str,
    slots: &'m [Option<NonMaxUsize>],
}

impl<'t> Match<'_, 't> {
    fn group_range(&self, group: usize) -> Option<Range<usize>> {
        Some(self.slots[2 * group]?.get()..self.slots[2 * group + 1]?.get())
    }

    pub fn range(&self) -> Range<usize> {
        self.group_range(0).unwrap_or_default()
    }

    /// `None` for a group that took no part in the match.
    pub fn group(&self, group: usize) -> Option<&'t str> {
        self.text.get(self.group_range(group)?)
    }
}

/// A pattern with the scratch space of one thread.
pub(super) struct Matcher {
    pub pattern: Arc<Pattern>,
    cache: Option<meta::Cache>,
    slots: Vec<Option<NonMaxUsize>>,
}

impl Matcher {
    pub fn new(pattern: Arc<Pattern>) -> Self {
        Self {
            cache: pattern.linear.as_ref().map(meta::Regex::create_cache),
            slots: vec![None; 2 * (pattern.groups() + 1)],
            pattern,
        }
    }

    pub fn is_match(&mut self, text: &str) -> Result<bool> {
        let pattern = &self.pattern;
        match (&pattern.linear, &mut self.cache) {
            (Some(regex), Some(cache)) if pattern.is_ordinary(text) => {
                let input = Input::new(text).earliest(true);
                Ok(regex.search_half_with(cache, &input).is_some())
            }
            _ => pattern
                .backtracking()?
                .is_match(text)
                .map_err(|_| pattern.too_costly()),
        }
    }

    /// The matches from the byte `start` on, which know their groups up to `last_group`.
    pub fn matches<'m, 't>(
        &'m mut self,
        text: &'t str,
        start: usize,
        last_group: usize,
    ) -> Matches<'m, 't> {
        Matches {
            is_ordinary: self.pattern.is_ordinary(text),
            matcher: self,
            text,
            start,
            last_group,
        }
    }
}

pub(super) struct Matches<'m, 't> {
    matcher: &'m mut Matcher,
    text: &'t str,
    is_ordinary: bool,
    start: usize,
    last_group: usize,
}

impl<'t> Matches<'_, 't> {
    /// As in Java, an empty match may directly follow another match.
    pub fn next(&mut self) -> Result<Option<Match<'_, 't>>> {
        if self.start > self.text.len() || !self.search()? {
            return Ok(None);
        }
        let found = Match {
            text: self.text,
            slots: &self.matcher.slots,
        };
        let range = found.range();
        self.start = range.end;
        if range.is_empty() {
            self.start += self.text[range.end..]
                .chars()
                .next()
                .map_or(1, char::len_utf8);
        }
        Ok(Some(found))
    }

    fn search(&mut self) -> Result<bool> {
        let Matcher {
            pattern,
            cache,
            slots,
        } = &mut *self.matcher;
        let slots = &mut slots[..2 * (self.last_group + 1)];
        if let (Some(regex), Some(cache), true) = (&pattern.linear, cache, self.is_ordinary) {
            slots.fill(None);
            let input = Input::new(self.text).range(self.start..);
            return Ok(regex.search_slots_with(cache, &input, slots).is_some());
        }
        let captures = pattern
            .backtracking()?
            .captures_from_pos(self.text, self.start);
        let Some(captures) = captures.map_err(|_| pattern.too_costly())? else {
            return Ok(false);
        };
        for (group, ends) in slots.chunks_exact_mut(2).enumerate() {
            let found = captures.get(group);
            ends[0] = found.and_then(|found| NonMaxUsize::new(found.start()));
            ends[1] = found.and_then(|found| NonMaxUsize::new(found.end()));
        }
        Ok(true)
    }
}
