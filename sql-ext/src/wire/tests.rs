//! Each query runs as it was planned, and again after its plan has been through bytes.

use std::fmt::Write;

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{Expr, ScalarFunctionImplementation, Volatility, create_udf};
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::SessionConfig;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use itertools::Itertools;

use super::lambda::Calls;
use super::*;
use crate::functions::{Function, Implementation, POSTGRES, REGISTRY};
use crate::semantics::Recipe;
use crate::types::pattern::Pattern;
use crate::{Session, Statement, Type, Zone, configure, guard_conditions, parse};

#[derive(Debug, PartialEq)]
enum Outcome {
    NotPlanned(String),
    Refused,
    Failed(String),
    Rows(String),
}

struct Bench {
    state: SessionState,
    session: Arc<Session>,
}

impl Bench {
    fn new() -> Self {
        let builder = SessionStateBuilder::new()
            .with_config(SessionConfig::new().with_target_partitions(1))
            .with_default_features();
        let session = Session {
            zone: Zone::parse("Asia/Kathmandu").unwrap(),
            start_micros: 1_700_000_000_123_456,
            user: "ann".into(),
            ..Session::default()
        };
        Self {
            state: configure(builder, "Asia/Kathmandu").build(),
            session: Arc::new(session),
        }
    }

    async fn plan(&self, sql: &str) -> sandbar_common::Result<Arc<dyn ExecutionPlan>> {
        let state = &self.state;
        let Statement::Query(query) = parse(sql)?.remove(0).statement else {
            panic!("{sql} is no query");
        };
        let plan = query.plan(state, &self.session, &[], &[])?;
        let plan = guard_conditions(state.optimize(&plan)?)?;
        let planner = state.query_planner();
        Ok(planner.create_physical_plan(&plan, state).await?)
    }

    /// What the query gives here, and on a worker that has no session and no registry.
    async fn outcomes(&self, sql: &str) -> [Outcome; 2] {
        let plan = match self.plan(sql).await {
            Ok(plan) => plan,
            Err(error) => return [0, 1].map(|_| Outcome::NotPlanned(error.to_string())),
        };
        let Ok(bytes) = physical_plan_to_bytes_with_extension_codec(Arc::clone(&plan), &Calls)
        else {
            return [Outcome::Refused, Outcome::Refused];
        };
        let sent =
            physical_plan_from_bytes_with_extension_codec(&bytes, &TaskContext::default(), &Calls)
                .unwrap_or_else(|error| panic!("{sql}: {error}"));
        [run(plan).await, run(sent).await]
    }

    /// The outcome on which both agree.
    async fn compare(&self, sql: &str) -> Outcome {
        let [here, there] = self.outcomes(sql).await;
        assert_eq!(here, there, "{sql}");
        here
    }

    /// Whether `expr` could be planned over columns `c0`, `c1`... If a row fails, `TRY` shows the rest.
    async fn compare_on(&self, expr: &str, types: &[Type]) -> bool {
        match self.compare(&select(expr, types)).await {
            Outcome::NotPlanned(_) => return false,
            Outcome::Refused => panic!("{expr} on {types:?} was refused"),
            Outcome::Failed(_) => drop(self.compare(&select(&format!("try({expr})"), types)).await),
            Outcome::Rows(_) => {}
        }
        true
    }
}

async fn run(plan: Arc<dyn ExecutionPlan>) -> Outcome {
    match collect(plan, Arc::default()).await {
        Ok(batches) => Outcome::Rows(pretty_format_batches(&batches).unwrap().to_string()),
        Err(error) => Outcome::Failed(error.to_string()),
    }
}

/// A plain value of the type, and an awkward one.
fn samples(ty: &Type) -> [String; 2] {
    use Type::*;
    let children: Vec<_> = ty.children().into_iter().map(samples).collect();
    [0, 1].map(|at| {
        let mut parts = children.iter().map(|child| &child[at]);
        let text = match ty {
            Array(_) => return format!("ARRAY[{}]", children[0][..=at].join(", ")),
            Map(..) => return format!("map(ARRAY[{}])", parts.join("], ARRAY[")),
            Row(_) => return format!("ROW({})", parts.join(", ")),
            IntervalYearMonth => return format!("INTERVAL '{}' MONTH", [2, 15][at]),
            IntervalDaySecond => return format!("INTERVAL '{}' HOUR", [48, 5][at]),
            Json => return format!("JSON '{}'", ["2", r#"{"a":[1,null]}"#][at]),
            Varbinary => return format!("X'{}'", ["0102030405060708", "ff"][at]),
            Boolean => ["true", "false"],
            Real | Double => ["0.5", "NaN"],
            Varchar(_) | Char(_) => ["2", "day"],
            Uuid => ["12151fd2-7586-11e9-8f9e-2a86e4085a59"; 2],
            IpAddress => ["10.0.0.1", "::1"],
            Date => ["2024-02-29", "1969-12-31"],
            Time(_) => ["01:02:03.456", "23:59:59.999"],
            TimeTz(_) => ["01:02:03.456+05:30", "23:59:59-08:00"],
            Timestamp(_) => ["2024-03-10 02:30:00.123", "1969-12-31 23:59:59.999"],
            TimestampTz(..) => ["2024-03-10 03:30 America/New_York", "1969-12-31 23:59 UTC"],
            _ => ["2", "-128"],
        };
        format!("CAST('{}' AS {ty})", text[at])
    })
}

/// A query over a row of each sample, and one of NULLs. `n` numbers them.
fn select(expr: &str, types: &[Type]) -> String {
    let (mut rows, mut names) = (["1", "2", "3"].map(String::from), String::from("n"));
    for (position, ty) in types.iter().enumerate() {
        let [plain, awkward] = samples(ty);
        for (row, value) in rows.iter_mut().zip([&*plain, "NULL", &*awkward]) {
            write!(row, ", {value}").unwrap();
        }
        write!(names, ", c{position}").unwrap();
    }
    let rows = rows.join("), (");
    format!("SELECT {expr} FROM (VALUES ({rows})) AS t ({names})")
}

fn types(names: &str) -> Vec<Type> {
    names
        .split(';')
        .map(|it| Type::parse(it).unwrap())
        .collect()
}

fn type_for(pattern: &Pattern) -> Type {
    let size = |letter: &str| Some(if letter == "s" { 1 } else { 4 });
    match pattern.resolve(&|_| Type::BigInt, &size).unwrap() {
        Type::Unknown => Type::BigInt,
        ty => ty,
    }
}

/// A call on columns, but for the arguments at which `is_constant` holds. A lambda captures `n`.
fn call(function: &Function, parameters: &[Pattern], is_constant: fn(usize) -> bool) -> String {
    let argument = |(position, pattern): (usize, &Pattern)| {
        let [plain, awkward] = samples(&type_for(pattern));
        match pattern {
            Pattern::Function(parts) => {
                let names = (1..parts.len()).map(|it| format!("x{it}")).join(", ");
                let bound = if function.is_aggregate() { "0" } else { "n" };
                format!("({names}) -> if(x1 > {bound}, {plain}, {awkward})")
            }
            _ if is_constant(position) => plain,
            _ => format!("c{position}"),
        }
    };
    let arguments = parameters.iter().enumerate().map(argument).join(", ");
    format!("\"{}\"({arguments})", function.name)
}

#[tokio::test]
async fn every_function_of_the_catalog_gives_the_same() {
    let (bench, mut unplanned) = (Bench::new(), Vec::new());
    let functions = REGISTRY
        .functions
        .values()
        .chain(POSTGRES.functions.values());
    let is_compared = |it: &&Function| !it.is_volatile && !it.reads_catalog;
    for function in functions.filter(is_compared) {
        let mut is_planned = false;
        for overload in &function.overloads {
            let parameters = &overload.signature.parameters;
            let types: Vec<_> = parameters.iter().map(type_for).collect();
            let over = match overload.implementation {
                Implementation::Window(_) => " OVER (ORDER BY n)",
                _ => "",
            };
            let constants: [fn(usize) -> bool; 4] =
                [|_| false, |at| at > 0, |at| at == 0, |_| true];
            for is_constant in constants {
                let call = call(function, parameters, is_constant) + over;
                // Only the coordinator can make a `regclass` or one of its kin.
                let stays = POSTGRES.functions.contains_key(function.name)
                    && bench.compare(&select(&call, &types)).await == Outcome::Refused;
                if stays || bench.compare_on(&call, &types).await {
                    is_planned = true;
                    break;
                }
            }
        }
        // Those that SQL cannot name are reached by the operators and clauses below.
        if !is_planned && !function.name.starts_with('$') {
            unplanned.push(function.name);
        }
    }
    // Its arguments come in pairs, which no signature says.
    assert_eq!(unplanned, ["json_build_object"], "No call was planned");
    let paired = "json_build_object('k', c0)";
    assert!(bench.compare_on(paired, &[Type::BigInt]).await);
}

const TYPES: &str = "boolean;tinyint;bigint;real;double;decimal(4,1);decimal(38,30);varchar;char(4);\
    varbinary;json;uuid;ipaddress;date;time(3);time(3) with time zone;timestamp(3);\
    timestamp(3) with time zone;interval year to month;interval day to second;array(double);\
    array(varchar);map(varchar,bigint);row(bigint,varchar)";

#[tokio::test]
async fn every_cast_gives_the_same() {
    let (bench, types, mut planned) = (Bench::new(), types(TYPES), 0);
    for (from, to) in types.iter().cartesian_product(&types) {
        let cast = format!("CAST(c0 AS {to})");
        planned += usize::from(bench.compare_on(&cast, std::slice::from_ref(from)).await);
    }
    assert!(planned > 5 * types.len(), "Only {planned} were planned");
}

#[tokio::test]
async fn every_operator_gives_the_same() {
    let bench = Bench::new();
    let others =
        types("bigint;decimal(38,0);varchar;interval day to second;interval year to month");
    for (operator, others) in ["+", "-", "*", "/", "%", "||", "<"]
        .map(|operator| (operator, &others[..]))
        .into_iter()
        .chain([("=", &[][..]), ("IS DISTINCT FROM", &[][..])])
    {
        let (expr, mut is_planned) = (format!("c0 {operator} c1"), false);
        for left in types(TYPES) {
            for right in others.iter().chain([&left]) {
                let operands = [left.clone(), right.clone()];
                is_planned |= bench.compare_on(&expr, &operands).await;
            }
        }
        assert!(is_planned, "{expr}");
    }
}

#[tokio::test]
async fn conditions_lambdas_and_windows_give_the_same() {
    let bench = Bench::new();
    let types = types("bigint;varchar;tinyint");
    let deep = (0..40).fold("x".to_owned(), |inner, level| {
        format!("if(x > {level}, {level}, {inner})")
    });
    for expr in [
        "-c2",
        "c0 + 9223372036854775807",
        "n <> 1 AND 4 / (c0 - 2) = 0",
        "n = 1 OR 4 / (c0 - 2) = 0",
        "try(coalesce(4 / (c0 - 2), n) + 1)",
        "CASE WHEN n = 1 THEN c0 WHEN n = 2 THEN 7 END, coalesce(c0, n)",
        "nullif(c0 + floor(random()), 2)",
        "c1 LIKE '%d%y', c1 LIKE c1 ESCAPE '#'",
        "ROW(c0, c1)[2], ARRAY[c0, n][2]",
        "transform(ARRAY[c0, n], x -> filter(ARRAY[x, 5], y -> y IN (2, 3, 4, 5, 6) OR y < n))",
        &format!("transform(ARRAY[c0], x -> {deep})"),
        &format!("c0{}", " + n".repeat(50)),
        "(SELECT sum(a * o) FROM UNNEST(ARRAY[ROW(c0, c1)]) WITH ORDINALITY AS u (a, b, o))",
        "(SELECT v FROM (VALUES 1, 2, 2) AS u (v) WHERE v = n)",
        "from_unixtime(c0), CAST(CAST(from_unixtime(c0) AS time) AS timestamp)",
        "count(DISTINCT c1), sum(DISTINCT c0), array_agg(c1 ORDER BY n DESC) FILTER (WHERE n > 1)",
        "avg(CAST(c0 AS decimal(38, 2))), approx_distinct(c1, 0.1)",
        "listagg(c1, '-') WITHIN GROUP (ORDER BY n DESC)",
        "lag(c0) IGNORE NULLS OVER (ORDER BY n), lead(c0, n) OVER (ORDER BY n)",
        "last_value(c0) IGNORE NULLS OVER (ORDER BY n ROWS n - 1 PRECEDING)",
        "sum(c0) FILTER (WHERE n > 1) OVER (ORDER BY n DESC RANGE n PRECEDING)",
    ] {
        let sql = select(expr, &types);
        let outcome = bench.compare(&sql).await;
        let has_run = matches!(outcome, Outcome::Rows(_) | Outcome::Failed(_));
        assert!(has_run, "{sql}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_worker_has_the_filter_of_a_window_and_the_session() {
    let sql = select(
        "format('%s %s %s %s', sum(n) FILTER (WHERE n <> 2) OVER (ORDER BY n ROWS 1 PRECEDING), \
         count(*) FILTER (WHERE n > 1) OVER (), lag(c0) IGNORE NULLS OVER (ORDER BY n), \
         CAST(CAST(CAST(from_unixtime(n) AS time(0)) AS timestamp(0)) AS varchar))",
        &[Type::BigInt],
    );
    let Outcome::Rows(rows) = Bench::new().compare(&sql).await else {
        panic!("{sql} did not run");
    };
    assert!(rows.contains("3 2 2 2023-11-15 05:30:03"), "{rows}");
}

#[tokio::test]
async fn volatile_functions_stay_volatile() {
    let sql = select("count(DISTINCT uuid()), count(DISTINCT random())", &[]);
    let outcome = Bench::new().compare(&sql).await;
    assert!(matches!(&outcome, Outcome::Rows(rows) if rows.matches("| 3 ").count() == 2));
}

#[tokio::test]
async fn what_needs_the_coordinator_is_refused() {
    let bench = Bench::new();
    for expr in [
        "current_setting(c0)",
        "transform(ARRAY[c0], x -> current_setting(x))",
        "CAST(c0 AS regclass)",
    ] {
        let outcome = bench.compare(&select(expr, &[Type::VARCHAR])).await;
        assert_eq!(outcome, Outcome::Refused, "{expr}");
    }

    let counter = Recipe::NextIdentity("id".into(), Arc::new(|_: &str, rows| Ok(vec![1; rows])));
    let bound = Bound::new("identity", Type::BigInt, &bench.session, counter).volatile(true);
    let Expr::ScalarFunction(call) = bound.call(Vec::new()).expr else {
        panic!("A counter was folded");
    };
    assert!(encode_scalar(&call.func).is_err());
}

#[test]
fn a_function_that_only_has_a_stock_name_is_refused() {
    let ty = DataType::Int64;
    let kernel: ScalarFunctionImplementation = Arc::new(|args| Ok(args[0].clone()));
    let other = create_udf("abs", vec![ty.clone()], ty, Volatility::Immutable, kernel);
    assert!(encode_scalar(&other).is_err());
    assert!(decode_scalar(&[1, 2, 3]).is_err());
}
