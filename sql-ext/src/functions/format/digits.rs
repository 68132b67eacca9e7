//! The decimal digits of a number. Java rounds the shortest digits that identify a double, not
//! its exact value, so 0.15 becomes 0.2.

use std::fmt::LowerExp;

pub(super) struct Digits {
    /// ASCII, with no leading zero except for zero itself.
    digits: Vec<u8>,
    /// The power of ten of the first digit.
    pub exponent: i64,
}

impl Digits {
    /// Of a finite number that is not negative.
    pub fn of_float(x: impl LowerExp) -> Self {
        let mut text = format!("{x:e}");
        // Java takes the closest of at least two digits, which matters for the tiniest numbers.
        if !text.contains('.') {
            text = format!("{x:.1e}").replace(".0e", "e");
        }
        let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        Self {
            digits: mantissa.bytes().filter(u8::is_ascii_digit).collect(),
            exponent: exponent.parse().unwrap_or(0),
        }
    }

    pub fn of_decimal(unscaled: i128, scale: u8) -> Self {
        let digits = unscaled.unsigned_abs().to_string().into_bytes();
        Self {
            exponent: digits.len() as i64 - 1 - i64::from(scale),
            digits,
        }
    }

    /// The number of digits after the first.
    pub fn further_digits(&self) -> usize {
        self.digits.len() - 1
    }

    /// A decimal such as `0.00`, which Java takes for a very small number.
    pub fn is_zero_with_places(&self) -> bool {
        self.digits == b"0" && self.exponent < 0
    }

    /// Keeps `count` digits, and rounds a tie up.
    pub fn round(&mut self, count: i64) {
        let kept = usize::try_from(count).ok();
        let carries = kept
            .and_then(|kept| self.digits.get(kept))
            .is_some_and(|dropped| *dropped >= b'5');
        self.digits.truncate(kept.unwrap_or(0));
        if carries {
            while self.digits.pop_if(|last| *last == b'9').is_some() {}
            match self.digits.last_mut() {
                Some(last) => *last += 1,
                None => (self.digits, self.exponent) = (vec![b'1'], self.exponent + 1),
            }
        }
    }

    fn at_power(&self, power: i64) -> char {
        let digit = usize::try_from(self.exponent - power)
            .ok()
            .and_then(|index| self.digits.get(index));
        digit.map_or('0', |digit| char::from(*digit))
    }

    /// Writes `1234.50`, or `1,234.50`.
    pub fn write_fixed(&self, out: &mut String, places: usize, is_grouped: bool) {
        for power in (0..=self.exponent.max(0)).rev() {
            out.push(self.at_power(power));
            out.extend((is_grouped && power > 0 && power % 3 == 0).then_some(','));
        }
        self.write_places(out, 0, places);
    }

    /// Writes the `1.2345` of `1.2345e3`.
    pub fn write_mantissa(&self, out: &mut String, places: usize) {
        out.push(self.at_power(self.exponent));
        self.write_places(out, self.exponent, places);
    }

    fn write_places(&self, out: &mut String, units_power: i64, places: usize) {
        out.extend((places > 0).then_some('.'));
        out.extend((1..=places as i64).map(|place| self.at_power(units_power - place)));
    }
}
