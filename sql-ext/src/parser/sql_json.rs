//! The syntax of the SQL/JSON functions. Each becomes a plain call, with its clauses as arguments.

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments,
    Ident, ObjectName, Value,
};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

type Parsed<T> = Result<T, ParserError>;

/// Parses a call of one of these functions, if one is next.
pub(crate) fn parse_call(parser: &mut Parser) -> Option<Parsed<Expr>> {
    let parse = match word(parser, 0)? {
        "json_exists" => json_exists,
        "json_value" => json_value,
        "json_query" => json_query,
        "json_object" => json_object,
        "json_array" => json_array,
        _ => return None,
    };
    if parser.peek_nth_token_ref(1).token != Token::LParen {
        return None;
    }
    let span = parser.next_token().span;
    parser.advance_token();
    Some(parse(parser, span).and_then(|call| parser.expect_token(&Token::RParen).map(|_| call)))
}

fn json_exists(parser: &mut Parser, span: Span) -> Parsed<Expr> {
    let mut arguments = path_invocation(parser, span)?;
    arguments.extend([boolean(false), boolean(false)]);
    let choices = [
        ("true", boolean(true)),
        ("false", boolean(false)),
        ("unknown", null()),
    ];
    arguments.extend(behavior(parser, "error", choices, boolean(false)));
    Ok(call("$json_exists", span, arguments))
}

fn json_value(parser: &mut Parser, span: Span) -> Parsed<Expr> {
    let mut arguments = path_invocation(parser, span)?;
    let returns = match eat(parser, "returning") {
        true => parser.parse_data_type()?,
        false => DataType::Varchar(None),
    };
    let mut default = None;
    for event in ["empty", "error"] {
        if default.is_none() && eat(parser, "default") {
            default = Some(parser.parse_expr()?);
        }
        let [fails, fallback] = match default.take_if(|_| eat(parser, &format!("on {event}"))) {
            Some(default) => [boolean(false), default],
            None => behavior(parser, event, [("null", null())], null()),
        };
        arguments.extend([fails, cast(fallback, returns.clone())]);
    }
    match default {
        Some(_) => parser.expected_ref("ON EMPTY or ON ERROR", parser.peek_token_ref()),
        None => Ok(call("$json_value", span, arguments)),
    }
}

fn json_query(parser: &mut Parser, span: Span) -> Parsed<Expr> {
    let mut arguments = path_invocation(parser, span)?;
    let returns = returning(parser)?;
    let mut wrapper = None;
    let is_wrapped = eat(parser, "with");
    if is_wrapped && eat(parser, "conditional") {
        wrapper = Some(text("conditional"));
    } else if is_wrapped {
        eat(parser, "unconditional");
        wrapper = Some(text("unconditional"));
    }
    if is_wrapped || eat(parser, "without") {
        eat(parser, "array");
        expect(parser, "wrapper")?;
    }
    let omits_quotes = !is_wrapped && eat(parser, "omit quotes");
    if omits_quotes || eat(parser, "keep quotes") {
        eat(parser, "on scalar string");
    }
    for event in ["empty", "error"] {
        let choices = [
            ("null", null()),
            ("empty array", text("[]")),
            ("empty object", text("{}")),
        ];
        arguments.extend(behavior(parser, event, choices, null()));
    }
    arguments.extend([wrapper.unwrap_or_else(null), boolean(omits_quotes)]);
    Ok(output(call("$json_query", span, arguments), returns, span))
}

fn json_object(parser: &mut Parser, span: Span) -> Parsed<Expr> {
    let members = values(parser, span, |parser| {
        let is_name = |ahead| {
            parser.peek_nth_token_ref(ahead).token == Token::Colon
                || word(parser, ahead) == Some("value")
        };
        if !is_name(1) {
            eat(parser, "key");
        }
        let key = parser.parse_subexpr(GenericDialect.prec_value(Precedence::Colon))?;
        if !parser.consume_token(&Token::Colon) {
            expect(parser, "value")?;
        }
        let [is_formatted, value] = value(parser)?;
        Ok([key, is_formatted, value])
    })?;
    let keeps_nulls = eat(parser, "null on null") || !eat(parser, "absent on null");
    let is_unique = eat(parser, "with unique");
    if is_unique || eat(parser, "without unique") {
        eat(parser, "keys");
    }
    let object = call(
        "$json_object",
        span,
        vec![boolean(keeps_nulls), members, boolean(is_unique)],
    );
    Ok(output(object, returning(parser)?, span))
}

fn json_array(parser: &mut Parser, span: Span) -> Parsed<Expr> {
    let elements = values(parser, span, |parser| {
        let [is_formatted, value] = value(parser)?;
        Ok([null(), is_formatted, value])
    })?;
    let keeps_nulls = !eat(parser, "absent on null") && eat(parser, "null on null");
    let array = call("$json_array", span, vec![boolean(keeps_nulls), elements]);
    Ok(output(array, returning(parser)?, span))
}

/// The input, the path, and the parameters.
fn path_invocation(parser: &mut Parser, span: Span) -> Parsed<Vec<Expr>> {
    let [_, input] = value(parser)?;
    parser.expect_token(&Token::Comma)?;
    let Token::SingleQuotedString(_) = parser.peek_token_ref().token else {
        return parser.expected_ref("a JSON path in single quotes", parser.peek_token_ref());
    };
    let path = Expr::Value(parser.parse_value()?);
    let parameters = match eat(parser, "passing") {
        true => values(parser, span, |parser| {
            let [is_formatted, value] = value(parser)?;
            expect(parser, "as")?;
            Ok([text(&parser.parse_identifier()?.value), is_formatted, value])
        })?,
        false => null(),
    };
    Ok(vec![
        call("$json_input", span, vec![input]),
        path,
        parameters,
    ])
}

/// A row of the key, the format and the value of each item; NULL if there are none.
fn values(
    parser: &mut Parser,
    span: Span,
    item: fn(&mut Parser) -> Parsed<[Expr; 3]>,
) -> Parsed<Expr> {
    if parser.peek_token_ref().token == Token::RParen || word(parser, 0) == Some("returning") {
        return Ok(null());
    }
    let mut fields = Vec::from(item(parser)?);
    while parser.consume_token(&Token::Comma) {
        fields.extend(item(parser)?);
    }
    Ok(call("row", span, fields))
}

/// Whether a value is JSON text, and the value. That of a nested function is without saying so.
fn value(parser: &mut Parser) -> Parsed<[Expr; 2]> {
    let value = parser.parse_expr()?;
    let is_formatted = format_json(parser) || gives_json(&value);
    Ok([boolean(is_formatted), value])
}

fn gives_json(value: &Expr) -> bool {
    match value {
        Expr::Nested(inner) => gives_json(inner),
        Expr::Function(Function { name, .. }) => {
            let name = name.0.first().and_then(|part| part.as_ident());
            name.is_some_and(|name| {
                matches!(&*name.value, "$json_query" | "$json_object" | "$json_array")
            })
        }
        _ => false,
    }
}

fn format_json(parser: &mut Parser) -> bool {
    eat(parser, "format json encoding utf8") || eat(parser, "format json")
}

fn returning(parser: &mut Parser) -> Parsed<Option<DataType>> {
    if !eat(parser, "returning") {
        return Ok(None);
    }
    let returns = parser.parse_data_type()?;
    format_json(parser);
    match returns {
        DataType::Varchar(None) => Ok(None),
        DataType::Varchar(_) | DataType::Char(_) | DataType::Varbinary(_) => Ok(Some(returns)),
        _ => parser.expected_ref("varchar, char or varbinary", parser.get_current_token()),
    }
}

fn output(json: Expr, returns: Option<DataType>, span: Span) -> Expr {
    match returns {
        None => json,
        Some(DataType::Varbinary(_)) => call("to_utf8", span, vec![json]),
        Some(returns) => cast(json, returns),
    }
}

/// `<choice> ON <event>`, as whether to fail and otherwise what to give.
fn behavior<const N: usize>(
    parser: &mut Parser,
    event: &str,
    choices: [(&str, Expr); N],
    default: Expr,
) -> [Expr; 2] {
    let fails = eat(parser, &format!("error on {event}"));
    let mut choices = choices.into_iter();
    let chosen = choices.find(|(words, _)| !fails && eat(parser, &format!("{words} on {event}")));
    [boolean(fails), chosen.map_or(default, |(_, value)| value)]
}

/// The unquoted word at that distance, which is in lower case by now.
pub(super) fn word<'a>(parser: &'a Parser, ahead: usize) -> Option<&'a str> {
    match &parser.peek_nth_token_ref(ahead).token {
        Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
        _ => None,
    }
}

/// Consumes all of these space-separated words, or none.
pub(super) fn eat(parser: &mut Parser, words: &str) -> bool {
    let mut expected = words.split(' ').enumerate();
    let is_next = expected.all(|(ahead, expected)| word(parser, ahead) == Some(expected));
    if is_next {
        words.split(' ').for_each(|_| parser.advance_token());
    }
    is_next
}

fn expect(parser: &mut Parser, words: &str) -> Parsed<()> {
    match eat(parser, words) {
        true => Ok(()),
        false => parser.expected_ref(&words.to_uppercase(), parser.peek_token_ref()),
    }
}

pub(super) fn call(name: &str, span: Span, arguments: Vec<Expr>) -> Expr {
    let arguments = arguments
        .into_iter()
        .map(|it| FunctionArg::Unnamed(it.into()));
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::with_span(span, name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: arguments.collect(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn cast(value: Expr, data_type: DataType) -> Expr {
    Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(value),
        data_type,
        array: false,
        format: None,
    }
}

fn null() -> Expr {
    Expr::value(Value::Null)
}

fn boolean(value: bool) -> Expr {
    Expr::value(Value::Boolean(value))
}

pub(super) fn text(value: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(value.to_owned()))
}
