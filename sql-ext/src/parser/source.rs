//! The text that tokens came from.

use std::sync::OnceLock;

use datafusion::sql::sqlparser::tokenizer::Location;

pub(crate) struct Source<'a> {
    text: &'a str,
    /// Built on first use: the offset of each character, and the first character of each line.
    index: OnceLock<(Vec<usize>, Vec<usize>)>,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text: text.strip_prefix('\u{feff}').unwrap_or(text),
            index: OnceLock::new(),
        }
    }

    pub fn between(&self, start: Location, end: Location) -> &'a str {
        let range = self.offset(start)..self.offset(end);
        self.text.get(range).unwrap_or_default()
    }

    fn offset(&self, Location { line, column }: Location) -> usize {
        let (offsets, lines) = self.index.get_or_init(|| {
            let (mut offsets, mut lines) = (Vec::new(), vec![0]);
            for (offset, character) in self.text.char_indices() {
                offsets.push(offset);
                lines.extend((character == '\n').then_some(offsets.len()));
            }
            (offsets, lines)
        });
        let first = lines.get(line.saturating_sub(1) as usize);
        let offset = first.and_then(|first| offsets.get(first + column.saturating_sub(1) as usize));
        offset.copied().unwrap_or(self.text.len())
    }
}
