//! The parts of regular expressions and date formats that mean the same to Spark and to Trino.

use itertools::Itertools;

/// Java's line ends besides the line feed, which is Trino's only one.
const OTHER_LINE_ENDS: &str = "\\r\u{85}\u{2028}\u{2029}";

/// Our pattern for one of Java's. The error is the part that has none.
pub(super) fn regex_from_java(pattern: &str) -> Result<String, String> {
    let end = format!(r"(?=(?:\r\n|(?<!\r)\n|[{OTHER_LINE_ENDS}])?\z)");
    respell_regex(pattern, &format!(r"[^\n{OTHER_LINE_ENDS}]"), &end)
}

pub(super) fn regex_to_java(pattern: &str) -> Result<String, String> {
    respell_regex(pattern, r"[^\n]", r"(?=\n?\z)")
}

/// Puts `any` in place of `.`, and `end` in place of `$`.
fn respell_regex(pattern: &str, any: &str, end: &str) -> Result<String, String> {
    let (mut respelt, mut is_in_class) = (String::new(), false);
    let mut characters = pattern.chars().peekable();
    while let Some(character) = characters.next() {
        match (character, characters.peek().copied()) {
            ('\\', Some(escaped))
                if !escaped.is_ascii_alphanumeric() || "dDsSwWfnrtAz".contains(escaped) =>
            {
                respelt.push(character);
                respelt.extend(characters.next());
            }
            ('\\', escaped) => return Err(['\\'].into_iter().chain(escaped).collect()),
            ('[', _) | ('&', Some('&')) if is_in_class => return Err("a class in a class".into()),
            ('[', _) => {
                is_in_class = true;
                respelt.push(character);
                respelt.extend(characters.next_if_eq(&'^'));
                respelt.extend(characters.next_if_eq(&']'));
            }
            _ if is_in_class => {
                is_in_class = character != ']';
                respelt.push(character);
            }
            ('(', Some('?'))
                if !characters
                    .clone()
                    .nth(1)
                    .is_some_and(|c| ":=!<".contains(c)) =>
            {
                return Err("a flag".into());
            }
            ('.', _) => respelt += any,
            ('$', _) => respelt += end,
            _ => respelt.push(character),
        }
    }
    Ok(respelt)
}

/// Whether Joda and Java print a timestamp alike by this pattern.
pub(super) fn is_common_date_format(pattern: &str) -> bool {
    let mut runs = pattern.chars().dedup_with_count();
    runs.all(|run| match run {
        (2 | 4, 'y') | (1 | 2, 'M' | 'd' | 'H' | 'm' | 's') | (3, 'S') => true,
        (_, other) => "-/:._ ".contains(other),
    })
}

/// Java's pattern for one of MySQL's, as `date_format` takes it.
pub(super) fn date_format_from_mysql(pattern: &str) -> Option<String> {
    let (mut java, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        let field = match character {
            '%' => match characters.next()? {
                'Y' => "yyyy",
                'y' => "yy",
                'm' => "MM",
                'd' => "dd",
                'H' => "HH",
                'i' => "mm",
                's' | 'S' => "ss",
                _ => return None,
            },
            _ if character.is_alphabetic() => return None,
            _ => {
                java.push(character);
                continue;
            }
        };
        if java.ends_with(&field[..1]) {
            return None;
        }
        java += field;
    }
    is_common_date_format(&java).then_some(java)
}
