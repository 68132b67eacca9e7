//! What to write in place of the everyday functions of Postgres, Spark and DuckDB that Trino lacks.

use sandbar_common::{Error, error};

const INSTEAD: &[(&[&str], &str)] = &[
    (&["nvl", "ifnull"], "coalesce"),
    (&["iff"], "if"),
    (&["left"], "substr(text, 1, n)"),
    (&["right"], "substr(text, -n)"),
    (&["char_length", "character_length", "len"], "length"),
    (&["btrim"], "trim"),
    (&["instr"], "strpos"),
    (&["regexp_match", "regexp_substr"], "regexp_extract"),
    (&["date_part", "datepart"], "extract(field FROM value)"),
    (&["age", "datediff"], "date_diff(unit, start, end)"),
    (&["dateadd", "date_sub"], "date_add(unit, n, value)"),
    (&["strftime"], "date_format"),
    (&["strptime"], "date_parse"),
    (&["unix_timestamp", "epoch"], "to_unixtime"),
    (&["gen_random_uuid"], "uuid"),
    (&["median", "percentile"], "approx_percentile"),
    (&["percentile_cont", "percentile_disc"], "approx_percentile"),
    (&["approx_count_distinct"], "approx_distinct"),
    (&["collect_list"], "array_agg"),
    (&["collect_set"], "array_agg(DISTINCT value)"),
    (&["group_concat"], "listagg"),
    (&["size", "array_size"], "cardinality"),
    (&["array_contains"], "contains"),
    (&["explode"], "CROSS JOIN UNNEST(array)"),
    (&["get_json_object"], "json_extract_scalar"),
];

/// Improves on `unknown`, the error for a name that is no function, if we know what was meant.
pub(super) fn advise(name: &str, unknown: Error) -> Error {
    match INSTEAD.iter().find(|(names, _)| names.contains(&name)) {
        Some((_, instead)) => error!(
            FunctionNotFound,
            "Function '{name}' not registered. Use {instead}"
        ),
        None => unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::INSTEAD;
    use crate::functions::find;

    #[test]
    fn no_advice_is_about_a_function_that_we_have() {
        for name in INSTEAD.iter().flat_map(|(names, _)| *names) {
            let message = find(name).err().map(|error| error.to_string());
            assert!(message.is_some_and(|it| it.contains(". Use ")), "{name}");
        }
    }
}
