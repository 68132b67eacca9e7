//! The list of all folds and collectors. Only what is in it can be called, and so every aggregate
//! has a form that a worker can read.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Accumulator, GroupsAccumulator};
use sandbar_common::Result;
use serde::{Deserialize, Serialize};

use super::fold::{Groups, Single, Sliding};
use super::{
    Collected, Collector, Fold, Partial, checksum, containers, extremes, logic, reduce, statistics,
    sum,
};
use crate::functions::approx;
use crate::types::Type;

macro_rules! algorithms {
    (folds { $($fold:ident: $Fold:ty,)+ } collectors { $($collector:ident: $Collector:ty,)+ }) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Algorithm {
            $($fold(Arc<Folded<$Fold>>),)+
            $($collector(Arc<$Collector>),)+
        }

        impl Algorithm {
            pub fn folded(&self) -> Option<&dyn Accumulators> {
                match self {
                    $(Self::$fold(fold) => Some(&**fold),)+
                    _ => None,
                }
            }

            pub fn collector(&self) -> Arc<dyn Collector> {
                match self {
                    $(Self::$fold(fold) => fold.clone(),)+
                    $(Self::$collector(collector) => collector.clone(),)+
                }
            }
        }

        $(impl From<$Fold> for Algorithm {
            fn from(fold: $Fold) -> Self {
                Self::$fold(Arc::new(Folded(fold)))
            }
        })+

        $(impl From<$Collector> for Algorithm {
            fn from(collector: $Collector) -> Self {
                Self::$collector(Arc::new(collector))
            }
        })+
    };
}

algorithms! {
    folds {
        AnyBits: logic::Bits<false>,
        Checksum: checksum::Checksum,
        Digest: approx::Digest,
        EveryBits: logic::Bits<true>,
        Float: extremes::Float,
        HyperLogLog: approx::HyperLogLog,
        Pairs: statistics::Pairs,
        Shape: statistics::Shape,
        Spread: statistics::Spread,
        SumOfDecimals: sum::Sum<i128>,
        SumOfDoubles: sum::Sum<f64>,
        SumOfLongs: sum::Sum<i64>,
        SumOfMonths: sum::Sum<i32>,
        WideAverage: sum::WideAverage,
    }
    collectors {
        ArrayAgg: containers::ArrayAgg,
        Best: extremes::Best,
        First: extremes::First,
        Histogram: containers::Histogram,
        Listagg: super::listagg::Listagg,
        MapAgg: containers::MapAgg,
        MapUnion: containers::MapUnion,
        MostFrequent: approx::MostFrequent,
        MultimapAgg: containers::MultimapAgg,
        Numeric: approx::Numeric,
        Reduce: reduce::Reduce,
        Top: extremes::Top,
    }
}

/// A fold without its type.
pub trait Accumulators {
    fn state_type(&self) -> DataType;
    fn groups(&self) -> Box<dyn GroupsAccumulator>;
    fn single(&self) -> Box<dyn Accumulator>;
    fn sliding(&self) -> Box<dyn Accumulator>;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Folded<F>(F);

impl<F: Fold> Accumulators for Folded<F> {
    fn state_type(&self) -> DataType {
        F::State::save(Vec::new(), None).data_type().clone()
    }

    fn groups(&self) -> Box<dyn GroupsAccumulator> {
        Box::new(Groups::new(self.0.clone()))
    }

    fn single(&self) -> Box<dyn Accumulator> {
        Box::new(Single::new(self.0.clone()))
    }

    fn sliding(&self) -> Box<dyn Accumulator> {
        Box::new(Sliding::new(self.0.clone()))
    }
}

/// With `DISTINCT`, the rows are collected and then folded.
impl<F: Fold> Collector for Folded<F> {
    fn required(&self) -> &'static [usize] {
        &[]
    }

    fn finish(&self, rows: Collected, _: &Type) -> Result<ArrayRef> {
        let groups: Vec<_> = rows.groups.iter().map(|group| *group as usize).collect();
        Groups::run(self.0.clone(), &rows.columns, &groups, rows.group_count)
    }
}
