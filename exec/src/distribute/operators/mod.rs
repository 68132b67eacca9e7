//! The operators that only a distributed plan has.

mod gather;
mod keep;
mod pack;
mod share;
mod stage;

pub(crate) use gather::{After, Collect};
pub(crate) use keep::{Keep, Kept};
pub(crate) use pack::{Owners, Pack, Route, Unpack, Way, tag_column};
pub(crate) use share::Share;
pub(crate) use stage::Stage;
