//! `read_csv`, `read_json` and `read_parquet`.
//!
//! Planning finds the files and settles each column's type: the one that the call or the target of
//! an `INSERT` declares, or else the one that a sample suggests. The scan then holds every value to
//! that type, and one that would change is an error with its place in the file.

mod csv;
mod declared;
pub(crate) mod json;
mod options;
mod parquet;
mod table;
mod text;
mod values;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::StringViewArray;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use percent_encoding::percent_decode_str;
use sandbar_catalog::{Catalog, InputFile};
use sandbar_common::{Error, Result, error};
use sandbar_sql_ext::{Invocation, Session, Source};

use crate::run::Request;
use declared::Declarations;
pub(crate) use declared::Load;
pub(crate) use options::Kind;
use options::Options;
use table::{FileTable, Format};
use values::{Guess, TextRule};

const PATH_COLUMN: &str = "$path";
/// What Hive and Spark call the folder of a partition whose value is NULL.
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// One call of a function, as its format sees it.
struct Input {
    files: Vec<Arc<InputFile>>,
    options: Options,
    session: Arc<Session>,
}

impl Request {
    pub(crate) async fn read_files(
        &self,
        kind: Kind,
        call: &Invocation,
        catalog: &Catalog,
        with_path: bool,
        load: Option<&Load<'_>>,
    ) -> Result<Source> {
        let options = self.file_options(kind, call)?;
        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        for path in &options.paths {
            let found = self.readable_files(catalog, path).await?.into_iter();
            let unseen = found.filter(|file| seen.insert(file.location.clone()));
            files.extend(unseen.map(Arc::new));
        }
        let session = Arc::clone(&self.context);
        let input = Arc::new(Input {
            files,
            options,
            session,
        });
        let declarations = Declarations::new(&input, load);
        let format: Arc<dyn Format> = match kind {
            Kind::Csv => Arc::new(csv::Csv::open(&input, &declarations).await?),
            Kind::Json => Arc::new(json::Json::open(&input, &declarations).await?),
            Kind::Parquet => Arc::new(parquet::Parquet::open(&input, &declarations).await?),
        };
        let mut constants = folder_columns(&input, &format.fields(), &declarations)?;
        if with_path {
            let paths = input.files.iter().map(|file| file.location.as_str());
            let paths = StringViewArray::from_iter_values(paths);
            let field = Field::new(PATH_COLUMN, DataType::Utf8View, true);
            constants.push((Arc::new(field), Arc::new(paths)));
        }
        Ok(Source {
            table: Arc::new(FileTable::new(kind, input, format, constants)),
            hidden_columns: if with_path { &[PATH_COLUMN] } else { &[] },
        })
    }
}

/// The columns that folders such as `day=2025-01-31` give, with a value for each file.
fn folder_columns(
    input: &Input,
    own: &[FieldRef],
    declarations: &Declarations,
) -> Result<Vec<table::Constant>> {
    let names = Vec::from_iter(own.iter().map(|field| field.name().clone()));
    let mut columns = Vec::new();
    for (name, declared) in declarations.of_folders(&names)? {
        let value = |file: &Arc<InputFile>| {
            let (_, value) = partitions(file).find(|(key, _)| *key == name)?;
            (value != NULL_FOLDER).then_some(value)
        };
        let values = Vec::from_iter(input.files.iter().map(value));
        let mut guess = Guess::default();
        for value in values.iter().flatten() {
            guess.observe(value, None);
        }
        let rule = TextRule::new(&name, &guess, declared.as_ref(), &Default::default())?;
        let values = rule.read(values.iter().map(Option::as_deref), &input.session);
        let values = values.map_err(|misfit| {
            let (location, cause) = (&input.files[misfit.row].location, misfit.cause);
            cause.context(format!("{location}, column '{name}' of its folder"))
        })?;
        columns.push((Arc::clone(rule.field()), values));
    }
    Ok(columns)
}

fn partitions(file: &InputFile) -> impl Iterator<Item = (String, String)> + '_ {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = file.folders.iter().filter_map(|it| it.split_once('='));
    let pairs = pairs.filter(|(name, _)| !name.is_empty());
    pairs.map(move |(name, value)| (decode(name).to_lowercase(), decode(value)))
}

/// Makes names that are fit for columns: in lower case, never empty and never twice.
fn column_names<'a>(written: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let written = Vec::from_iter(written.into_iter().map(|it| it.trim().to_lowercase()));
    let mut taken: HashSet<String> = written.iter().cloned().collect();
    let mut seen = HashSet::new();
    let name = |(position, name): (usize, &String)| {
        if !name.is_empty() && seen.insert(name.clone()) {
            return name.clone();
        }
        let stem = if name.is_empty() { "column" } else { name };
        let mut name = format!("{stem}_{}", position + 1);
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        name
    };
    written.iter().enumerate().map(name).collect()
}

fn different_columns(file: &InputFile, difference: &str) -> Error {
    error!(
        BadFile,
        "{} {difference}, unlike the first file. With union_by_name => true, a column is NULL \
         where a file lacks it",
        file.location
    )
}

/// Where each of `columns` is among a file's `own`. Only with `union_by_name` may they differ.
fn positions(
    columns: &[String],
    own: &[String],
    file: &InputFile,
    options: &Options,
) -> Result<Vec<Option<usize>>> {
    let index: HashMap<_, usize> = own.iter().zip(0..).collect();
    let positions = Vec::from_iter(columns.iter().map(|name| index.get(name).copied()));
    if positions.iter().flatten().count() < own.len()
        && let Some(extra) = own.iter().find(|name| !columns.contains(name))
    {
        return Err(different_columns(file, &format!("has a column '{extra}'")));
    }
    match positions.iter().position(Option::is_none) {
        Some(at) if !options.union_by_name => {
            let difference = format!("has no column '{}'", columns[at]);
            Err(different_columns(file, &difference))
        }
        _ => Ok(positions),
    }
}
