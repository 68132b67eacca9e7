//! The patterns of `MATCH_RECOGNIZE`: regular expressions over rows.

use std::iter::Peekable;
use std::str::Chars;

use sandbar_common::{Error, Result, bail, error};

/// With counted repetitions written out.
const MAX_STEPS: usize = 2000;
const MAX_DEPTH: usize = 100;

#[derive(Debug)]
pub struct Pattern {
    /// In the order that they first appear in.
    pub labels: Vec<String>,
    steps: Vec<Step>,
}

/// Jumps are relative, so that a run of steps can be copied.
#[derive(Clone, Copy, Debug)]
enum Step {
    Row(usize),
    Start,
    End,
    Jump(isize),
    /// Tries the first way, and then the second.
    Fork(isize, isize),
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser {
            rest: text.chars().peekable(),
            labels: Vec::new(),
        };
        let steps = parser.alternatives(0)?;
        match parser.rest.next() {
            Some(_) => Err(malformed()),
            None => Ok(Self {
                labels: parser.labels,
                steps,
            }),
        }
    }

    /// For each row, the number of its match and its label. Matches do not overlap, and the row at
    /// which an empty one is found has no label.
    ///
    /// `fits(row, label)` does not depend on the match so far, so a step that has failed at a row
    /// is never tried there again, and the time is linear in the rows.
    pub(super) fn matches(
        &self,
        rows: usize,
        fits: impl Fn(usize, usize) -> bool,
    ) -> Vec<Option<(i64, Option<usize>)>> {
        let words = self.steps.len() / 64 + 1;
        let mut tried = vec![0u64; words * (rows + 1)];
        let mut results = vec![None; rows];
        let (mut start, mut number) = (0, 0);
        let (mut ways, mut labels) = (Vec::new(), Vec::new());
        while start < rows {
            ways.clear();
            ways.push((0usize, start));
            let mut end = None;
            while let Some((step, row)) = ways.pop() {
                labels.truncate(row - start);
                let (word, bit) = (&mut tried[row * words + step / 64], 1 << (step % 64));
                if *word & bit != 0 {
                    continue;
                }
                *word |= bit;
                let by = |distance| (step.wrapping_add_signed(distance), row);
                match self.steps.get(step).copied() {
                    None => {
                        end = Some(row);
                        break;
                    }
                    Some(Step::Row(label)) if row < rows && fits(row, label) => {
                        labels.push(label);
                        ways.push((step + 1, row + 1));
                    }
                    Some(Step::Start) if row == 0 => ways.push(by(1)),
                    Some(Step::End) if row == rows => ways.push(by(1)),
                    Some(Step::Jump(distance)) => ways.push(by(distance)),
                    Some(Step::Fork(first, second)) => ways.extend([by(second), by(first)]),
                    Some(_) => {}
                }
            }
            if let Some(end) = end {
                number += 1;
                results[start] = Some((number, None));
                for (result, label) in results[start..].iter_mut().zip(&labels) {
                    *result = Some((number, Some(*label)));
                }
                // The steps tried at the end led to this match, and may lead to the next.
                tried[end * words..][..words].fill(0);
            }
            start = end.unwrap_or(0).max(start + 1);
        }
        results
    }
}

fn malformed() -> Error {
    error!(SyntaxError, "The PATTERN of MATCH_RECOGNIZE is malformed")
}

fn check_size(steps: usize) -> Result<()> {
    if steps > MAX_STEPS {
        bail!(
            NotSupported,
            "A PATTERN may have {MAX_STEPS} steps, with its repetitions written out"
        );
    }
    Ok(())
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    labels: Vec<String>,
}

impl Parser<'_> {
    fn peek(&mut self) -> Option<char> {
        while self.rest.next_if_eq(&' ').is_some() {}
        self.rest.peek().copied()
    }

    fn eat(&mut self, sign: char) -> bool {
        self.peek() == Some(sign) && self.rest.next().is_some()
    }

    fn word(&mut self) -> String {
        self.peek();
        std::iter::from_fn(|| self.rest.next_if(|it| it.is_alphanumeric() || *it == '_')).collect()
    }

    fn alternatives(&mut self, depth: usize) -> Result<Vec<Step>> {
        if depth > MAX_DEPTH {
            bail!(NotSupported, "A PATTERN may nest {MAX_DEPTH} levels deep");
        }
        let mut steps = self.sequence(depth)?;
        while self.eat('|') {
            let other = self.sequence(depth)?;
            steps.insert(0, Step::Fork(1, steps.len() as isize + 2));
            steps.push(Step::Jump(other.len() as isize + 1));
            steps.extend(other);
            check_size(steps.len())?;
        }
        Ok(steps)
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        while !matches!(self.peek(), None | Some('|' | ')')) {
            let primary = self.primary(depth)?;
            steps.extend(self.quantified(primary)?);
            check_size(steps.len())?;
        }
        Ok(steps)
    }

    fn primary(&mut self, depth: usize) -> Result<Vec<Step>> {
        if self.eat('(') {
            let steps = self.alternatives(depth + 1)?;
            return self.eat(')').then_some(steps).ok_or_else(malformed);
        }
        if let Some((_, anchor)) = [('^', Step::Start), ('$', Step::End)]
            .into_iter()
            .find(|(sign, _)| self.eat(*sign))
        {
            return Ok(vec![anchor]);
        }
        let label = self.word();
        match (label.as_str(), self.peek()) {
            ("permute", Some('(')) => bail!(NotSupported, "PERMUTE in a PATTERN is not supported"),
            ("", Some('"')) => bail!(NotSupported, "A quoted name in a PATTERN is not supported"),
            ("", Some('{')) => bail!(NotSupported, "An exclusion in a PATTERN is not supported"),
            ("", _) => return Err(malformed()),
            _ => {}
        }
        let known = self.labels.iter().position(|known| *known == label);
        Ok(vec![Step::Row(known.unwrap_or_else(|| {
            self.labels.push(label);
            self.labels.len() - 1
        }))])
    }

    fn bound(&mut self) -> Result<Option<usize>> {
        if self.peek() == Some('-') {
            bail!(NotSupported, "An exclusion in a PATTERN is not supported");
        }
        let digits = Some(self.word()).filter(|digits| !digits.is_empty());
        digits
            .map(|digits| digits.parse().map_err(|_| malformed()))
            .transpose()
    }

    fn quantified(&mut self, once: Vec<Step>) -> Result<Vec<Step>> {
        let (least, most) = if self.eat('*') {
            (0, None)
        } else if self.eat('+') {
            (1, None)
        } else if self.eat('?') {
            (0, Some(1))
        } else if self.eat('{') {
            let least = self.bound()?;
            let most = if self.eat(',') {
                self.bound()?
            } else {
                Some(least.ok_or_else(malformed)?)
            };
            let least = least.unwrap_or(0);
            if !self.eat('}') || most.is_some_and(|most| most < least.max(1)) {
                return Err(malformed());
            }
            (least, most)
        } else {
            return Ok(once);
        };
        let is_reluctant = self.eat('?');
        let fork = |repeat, leave| {
            if is_reluctant {
                Step::Fork(leave, repeat)
            } else {
                Step::Fork(repeat, leave)
            }
        };
        check_size(most.unwrap_or(least).saturating_mul(once.len().max(1)))?;
        let length = once.len() as isize;
        let mut steps = once.repeat(least);
        match most {
            None if least > 0 => steps.push(fork(-length, 1)),
            None => {
                steps.push(fork(1, length + 2));
                steps.extend(once);
                steps.push(fork(-length, 1));
            }
            Some(most) => {
                for left in (1..=(most - least) as isize).rev() {
                    steps.push(fork(1, left * (length + 1)));
                    steps.extend(&once);
                }
            }
        }
        Ok(steps)
    }
}
