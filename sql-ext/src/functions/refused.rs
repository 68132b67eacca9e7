//! The names of Trino's that we refuse, beyond those that a family refuses itself.

use crate::functions::Registry;

pub(super) fn define(registry: &mut Registry) {
    registry.refuse(
        "Colours are not supported",
        &["bar", "color", "render", "rgb"],
    );
    registry.refuse(
        "The type time with time zone is not supported. Use localtime",
        &["current_time"],
    );
    registry.refuse(
        "Machine learning is not supported",
        &[
            "classify",
            "evaluate_classifier_predictions",
            "features",
            "learn_classifier",
            "learn_libsvm_classifier",
            "learn_libsvm_regressor",
            "learn_regressor",
            "regress",
        ],
    );
}
