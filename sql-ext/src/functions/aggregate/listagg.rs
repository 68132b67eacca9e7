//! `listagg`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringViewBuilder};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use sandbar_common::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{Collected, Collector, call_of};
use crate::functions::{Registry, Site};
use crate::types::Type;

const MAX_BYTES: usize = 1 << 20;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("listagg", "The values joined by a separator, up to 1 MB.")
        .aggregate("(varchar) -> varchar", listagg)
        .aggregate("(varchar, varchar) -> varchar", listagg)
        .aggregate(
            "(varchar, varchar, boolean, varchar, boolean) -> varchar",
            listagg,
        );
}

/// The last three arguments stand for `ON OVERFLOW {ERROR | TRUNCATE filler [WITH COUNT]}`.
pub fn listagg(site: &Site) -> Result<Expr> {
    let text = |index: usize| -> Result<String> {
        if index >= site.args.len() {
            return Ok(String::new());
        }
        match site.text(index) {
            Some(text) => Ok(text.to_owned()),
            None => bail!(
                ExpressionNotConstant,
                "The separator of listagg must be a constant"
            ),
        }
    };
    let is = |index: usize, value: bool| {
        index < site.args.len() && site.constant(index) == Some(&ScalarValue::from(value))
    };
    let listagg = Listagg {
        separator: text(1)?,
        filler: is(2, false).then(|| text(3)).transpose()?,
        with_count: is(4, true),
    };
    let options = site.args[1..].iter().map(|it| format!(" {}", it.expr));
    let name = format!("listagg{}", options.collect::<String>());
    let values = vec![site.args[0].expr.clone()];
    call_of(site, &name, listagg, values, &site.returns)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listagg {
    separator: String,
    /// Ends a result that is cut short. Without one, a long result is an error.
    filler: Option<String>,
    with_count: bool,
}

impl Listagg {
    fn join<'a>(
        &self,
        values: impl ExactSizeIterator<Item = &'a str>,
        out: &mut String,
    ) -> Result<()> {
        let count = values.len();
        for (written, value) in values.enumerate() {
            let separator = if written == 0 { "" } else { &self.separator };
            out.push_str(separator);
            if out.len() + value.len() <= MAX_BYTES {
                out.push_str(value);
                continue;
            }
            let Some(filler) = &self.filler else {
                bail!(
                    ExceededFunctionMemoryLimit,
                    "The result of listagg is longer than {MAX_BYTES} bytes"
                );
            };
            out.push_str(filler);
            if self.with_count {
                out.push_str(&format!("({})", count - written));
            }
            break;
        }
        Ok(())
    }
}

impl Collector for Listagg {
    fn required(&self) -> &'static [usize] {
        &[0]
    }

    fn finish(&self, rows: Collected, _: &Type) -> Result<ArrayRef> {
        let (groups, values) = (rows.by_group()?, rows.columns[0].as_string_view());
        let mut results = StringViewBuilder::with_capacity(groups.rows());
        let mut text = String::new();
        for group in 0..groups.rows() {
            let positions = &groups.positions[groups.range(group)];
            text.clear();
            self.join(
                positions.iter().map(|row| values.value(*row as usize)),
                &mut text,
            )?;
            results.append_option((!positions.is_empty()).then_some(&text));
        }
        Ok(Arc::new(results.finish()))
    }
}
