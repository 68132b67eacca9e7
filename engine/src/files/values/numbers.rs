//! Numbers as files spell them, and what it takes to keep all their digits.

use std::borrow::Cow;

use datafusion::arrow::datatypes::DataType;

const MAX_PRECISION: usize = 38;
/// A double gives back any number of this many digits.
const DOUBLE_DIGITS: usize = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::files) enum Numbers {
    /// `1234.5`
    #[default]
    Plain,
    /// `1,234.5` too
    Point,
    /// `1.234,5` and `1234,5`
    Comma,
}

impl Numbers {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Point, Self::Comma];

    /// The text as `Plain` would have it, unless its groups of digits are not thousands.
    pub(super) fn plain<'a>(self, text: &'a str, buffer: &'a mut String) -> Option<&'a str> {
        let (group, point) = match self {
            Self::Point if text.contains(',') => (',', '.'),
            Self::Comma if text.contains([',', '.']) => ('.', ','),
            _ => return Some(text),
        };
        let (whole, fraction) = text.split_at(text.find(point).unwrap_or(text.len()));
        if let Some((first, others)) = whole.trim_start_matches(['-', '+']).split_once(group) {
            let is_grouped = (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && others.split(group).all(|digits| digits.len() == 3);
            is_grouped.then_some(())?;
        }
        buffer.clear();
        buffer.extend(whole.split(group));
        if let Some(fraction) = fraction.get(1..) {
            buffer.extend([".", fraction]);
        }
        Some(buffer)
    }
}

/// A number in the plain spelling.
pub(super) struct Number<'a> {
    text: &'a str,
    /// The digits before the point without leading zeros, and those after it without trailing ones.
    whole: &'a str,
    fraction: &'a str,
    exponent: Option<i32>,
    /// How many digits are written after the point, if there is one.
    written_scale: Option<usize>,
    /// It starts with a zero or a plus that a number would lose, as codes and phone numbers do.
    pub is_padded: bool,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let digits =
            |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, mut rest) = digits(text.strip_prefix(['-', '+']).unwrap_or(text));
        let mut fraction = None;
        if let Some((found, after)) = rest.strip_prefix('.').map(digits) {
            (fraction, rest) = (Some(found), after);
        }
        let exponent = match rest {
            "" => None,
            _ => Some(rest.strip_prefix(['e', 'E'])?.parse().ok()?),
        };
        let has_digits = !whole.is_empty() || fraction.is_some_and(|it| !it.is_empty());
        has_digits.then(|| Self {
            text,
            whole: whole.trim_start_matches('0'),
            fraction: fraction.unwrap_or_default().trim_end_matches('0'),
            exponent,
            written_scale: fraction.map(str::len),
            is_padded: (text.starts_with('+') && fraction.is_none())
                || (whole.len() > 1 && whole.starts_with('0')),
        })
    }

    /// Also of `12.00` and `1e+05`, which is how pandas and R write some whole numbers.
    pub fn as_integer(&self) -> Option<Cow<'a, str>> {
        if self.written_scale.is_none() && self.exponent.is_none() {
            return Some(self.text.into());
        }
        let scale = self.scale();
        let digits = [self.whole, self.fraction].concat();
        let sign = if self.text.starts_with('-') { "-" } else { "" };
        let zeros = "0".repeat(usize::try_from(-scale).ok()?.min(MAX_PRECISION));
        match digits.trim_matches('0') {
            "" => Some("0".into()),
            digits => Some(format!("{sign}{digits}{zeros}").into()),
        }
    }

    /// How many digits after the point keep the value.
    pub fn scale(&self) -> i64 {
        let zeros = match (self.whole, self.fraction) {
            ("", "") => return 0,
            (whole, "") => whole.len() - whole.trim_end_matches('0').len(),
            _ => 0,
        };
        self.fraction.len() as i64 - zeros as i64 - i64::from(self.exponent.unwrap_or(0))
    }

    /// Whether the nearest double, written out, has these digits.
    pub fn fits_double(&self) -> bool {
        if self.whole.len() + self.fraction.len() <= DOUBLE_DIGITS && self.exponent.is_none() {
            return true;
        }
        let digits = [self.whole, self.fraction].concat();
        let digits = digits.trim_matches('0');
        let Ok(value) = self.text.parse::<f64>() else {
            return false;
        };
        let has_digits = |written: String| {
            let mantissa = written.split('e').next().unwrap_or_default();
            mantissa.replace('.', "").trim_end_matches('0') == digits
        };
        // Some writers give the fewest digits that identify a double, and some a fixed number.
        let precision = digits.len().saturating_sub(1).min(usize::from(u8::MAX));
        has_digits(format!("{:e}", value.abs()))
            || has_digits(format!("{:.precision$e}", value.abs()))
    }
}

/// NaN or an infinity, as a cast reads it.
pub(super) fn special(text: &str) -> Option<&'static str> {
    let name = text.strip_prefix(['-', '+']).unwrap_or(text);
    if name.eq_ignore_ascii_case("nan") {
        return Some("NaN");
    }
    let is_infinite = name.eq_ignore_ascii_case("inf") || name.eq_ignore_ascii_case("infinity");
    is_infinite.then(|| match text.starts_with('-') {
        true => "-Infinity",
        false => "Infinity",
    })
}

/// What all the numbers of a column need.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    /// Some value is no number at all.
    pub is_ruled_out: bool,
    pub has_point: bool,
    has_digits: bool,
    is_padded: bool,
    needs_float: bool,
    exceeds_bigint: bool,
    exceeds_double: bool,
    whole_digits: usize,
    scale: usize,
}

impl Extent {
    pub fn observe(&mut self, plain: Option<&str>) {
        let Some(number) = plain.and_then(Number::parse) else {
            self.needs_float = true;
            self.is_ruled_out |= plain.and_then(special).is_none();
            return;
        };
        self.has_digits = true;
        self.has_point |= number.written_scale.is_some();
        self.is_padded |= number.is_padded;
        self.needs_float |= number.exponent.is_some();
        self.exceeds_bigint = self.exceeds_bigint || number.text.parse::<i64>().is_err();
        self.exceeds_double = self.exceeds_double || !number.fits_double();
        self.whole_digits = self.whole_digits.max(number.whole.len());
        self.scale = self.scale.max(number.written_scale.unwrap_or(0));
    }

    /// The usual type that changes none of them, if there is one.
    pub fn data_type(&self) -> Option<DataType> {
        let fits_decimal = !self.needs_float && self.whole_digits + self.scale <= MAX_PRECISION;
        let decimal = DataType::Decimal128(MAX_PRECISION as u8, self.scale as i8);
        if self.is_ruled_out || self.is_padded || !self.has_digits {
            None
        } else if !self.has_point && !self.needs_float {
            match self.exceeds_bigint {
                true => fits_decimal.then_some(decimal),
                false => Some(DataType::Int64),
            }
        } else if self.exceeds_double {
            fits_decimal.then_some(decimal)
        } else {
            Some(DataType::Float64)
        }
    }
}
